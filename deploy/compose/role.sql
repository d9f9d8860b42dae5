\getenv password GATE_PASSWORD
create role gate login password :'password';
