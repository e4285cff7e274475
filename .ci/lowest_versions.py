"""Print pip constraints that pin each library of the light suite to the lowest version that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

EXTRAS = ("joblib", "s3", "trajectory")

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
requirements = project["dependencies"] + [each for extra in EXTRAS for each in project["optional-dependencies"][extra]]
for requirement in requirements:
    bounded = re.match(r"([\w.-]+)>=([\w.]+)", requirement)
    if bounded is None:
        raise SystemExit(f"{requirement} has no lower bound. Give it one that passes the tests.")
    print(f"{bounded[1]}=={bounded[2]}")
