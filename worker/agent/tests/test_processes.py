import os
import subprocess
import sys
import tempfile
import unittest
import zipfile
from pathlib import Path
from unittest import mock

from colab_mcp_agent.server import processes

WHEEL = {
    "tiny.py": "",
    "tiny-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n",
    "tiny-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
    "tiny-1.dist-info/RECORD": "",
}


class InstallerTest(unittest.TestCase):
    def test_packages_install_with_neither_pip_nor_uv(self):
        lender = Path(sys.prefix).with_name("current") / "bin/python"
        lacking = mock.patch.object(processes.importlib.util, "find_spec", return_value=None)
        with lacking, mock.patch.dict(os.environ, PATH="", COLAB_MCP_SERVER_PYTHON=str(lender)):
            argv = processes.installer()
        with tempfile.TemporaryDirectory() as folder:
            with zipfile.ZipFile(Path(folder, "tiny-1-py3-none-any.whl"), "w") as wheel:
                for name, content in WHEEL.items():
                    wheel.writestr(name, content)
            argv += ["--no-index", "--target", folder, wheel.filename]
            done = subprocess.run(argv, capture_output=True, check=False)
            self.assertTrue(Path(folder, "tiny.py").exists(), done.stderr)
