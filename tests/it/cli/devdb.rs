//! The private Postgres, through its library interface.

use std::{
    path::Path,
    process::{Command, Output},
};

use finalgate::devdb::Postgres;

fn psql(postgres: &Postgres, url: &str, sql: &str) -> Output {
    Command::new(postgres.bin_dir().join("psql")).env_clear().args(["-wXAtc", sql, url]).output().unwrap()
}

fn query(postgres: &Postgres, url: &str, sql: &str) -> String {
    let output = psql(postgres, url, sql);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

#[test]
fn a_temporary_server_has_separate_databases_and_needs_its_password() {
    let postgres = Postgres::temporary(false).unwrap();
    let (first, second) = (postgres.create_database().unwrap(), postgres.create_database().unwrap());
    query(&postgres, &first, "create table only_here ()");
    assert_eq!(query(&postgres, &second, "select to_regclass('only_here') is null"), "t");

    let url = postgres.url();
    let address = url.split_once('@').unwrap().1;
    for credentials in ["finalgate", "finalgate:wrong", "postgres"] {
        let output = psql(&postgres, &format!("postgres://{credentials}@{address}"), "select 1");
        assert!(String::from_utf8_lossy(&output.stderr).contains("password"), "{output:?}");
    }

    let process = format!("/proc/{}", postgres.pid());
    drop(postgres);
    assert!(!Path::new(&process).exists());
}

#[test]
fn a_kept_server_works_under_an_awkward_private_path_and_has_one_owner_at_a_time() {
    let scratch = tempfile::tempdir().unwrap();
    let dir = scratch.path().join("it's a \"long\" $name ".repeat(10)).join("db");
    let postgres = Postgres::open(&dir).unwrap();
    assert_eq!(query(&postgres, &postgres.url(), "show fsync"), "on");
    query(&postgres, &postgres.url(), "create table kept as select 42");

    let error = Postgres::open(&dir).err().unwrap().to_string();
    assert!(error.contains("is in use by another finalgate"), "{error}");

    drop(postgres);
    let postgres = Postgres::open(&dir).unwrap();
    assert_eq!(query(&postgres, &postgres.url(), "table kept"), "42");
}
