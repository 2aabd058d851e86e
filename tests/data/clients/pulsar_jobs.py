"""Runs jobs through the manager that Pulsar makes of app.yml, and prints how they ended, as JSON."""

import json
import time
from pathlib import Path

import yaml
from pulsar.core import PulsarApp

GATED = f"echo started; until test -e {Path('go').absolute()}; do sleep 0.2; done"
COMMANDS = {
    "success": "echo slots=$GALAXY_SLOTS",
    "failure": "sh -c 'exit 3'",
    "killed": "echo started; sleep 600",
    "outlives a restart": f"{GATED}; sh -c 'exit 5'",
}


def start():
    return PulsarApp(**yaml.safe_load(Path("app.yml").read_text()), conda_auto_init=False)


def await_status(name, *wanted):
    while (status := app.only_manager.get_status(jobs[name])) not in (*wanted, "failed", "lost"):
        time.sleep(0.2)
    return status


def result(name):
    status, manager = await_status(name, "complete", "cancelled"), app.only_manager
    return [status, manager.return_code(jobs[name])] if status == "complete" else [status]


app, jobs = start(), {}
for number, (name, command) in enumerate(COMMANDS.items()):
    jobs[name] = app.only_manager.setup_job(str(number), "tool", "1")
    app.only_manager.preprocess_and_launch(jobs[name], {"command_line": command})
results = {name: result(name) for name in ("success", "failure")}
results["output"] = app.only_manager.job_stdout_contents(jobs["success"]).decode()
await_status("killed", "running")
app.only_manager.kill(jobs["killed"])
results["killed"] = result("killed")
await_status("outlives a restart", "running")
app.shutdown()

app = start()
results["after the restart"] = app.only_manager.get_status(jobs["outlives a restart"])
Path("go").touch()
results["outlives a restart"] = result("outlives a restart")
app.shutdown()
print(json.dumps(results))
