"""Generates `finalgate.v1` from the repository's protos. A source distribution carries the result."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Stubs(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        if (root / "PKG-INFO").exists():
            return
        protos, package = root.parents[1] / "proto", root / "src/finalgate/v1"
        shutil.rmtree(package, ignore_errors=True)
        outputs = [f"--{kind}_out={root / 'src'}" for kind in ("python", "grpc_python", "mypy", "mypy_grpc")]
        files = sorted(protos.glob("finalgate/v1/*.proto"))
        subprocess.run([sys.executable, "-m", "grpc_tools.protoc", f"-I{protos}", *outputs, *files], check=True)
        (package / "__init__.py").write_text('"""The messages and stubs of the gRPC API."""\n')
