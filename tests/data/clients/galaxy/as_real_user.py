#!/usr/bin/env python
"""Stands in for the three scripts that Galaxy runs through sudo, which its PyPI packages lack. Its name says which."""

import json
import os
import pwd
import subprocess
import sys
from pathlib import Path

# As in Galaxy's scripts, the library is loaded before the process becomes the user.
import drmaa

script, arguments = Path(sys.argv[0]).name, [word for word in sys.argv[1:] if not word.startswith("--")]
if script == "external_chown_script.py":
    path, user, group = arguments
    sys.exit(subprocess.call(["chown", "-Rh", f"{user}:{group}", path]))

is_runner = script == "drmaa_external_runner.py"
account = pwd.getpwuid(int(arguments[0 if is_runner else 1]))
attributes = json.loads(Path(arguments[1]).read_text()) if is_runner else {}
os.initgroups(account.pw_name, account.pw_gid)
os.setgid(account.pw_gid)
os.setuid(account.pw_uid)
with drmaa.Session() as session:
    if is_runner:
        print(session.runJob(drmaa.JobTemplate(**attributes)))
    else:
        session.control(arguments[0], drmaa.JobControlAction.TERMINATE)
