"""Gives a DRMAA 1.0 library the inputs in tests/data/drop_in/cases.toml, and notes what Slurm makes of each.

    PYTHONPATH=tests python3 -m harness.drop_in SLURM_DRMAA_LIBRARY

That records slurm-drmaa's results beside the inputs. The test compares ours with them.
"""

import contextlib
import json
import os
import re
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from . import DATA, drmaa1, run
from .cluster import Cluster
from .users import ORDINARY, in_child

Case = dict[str, Any]
Result = dict[str, str]

FOLDER = DATA / "drop_in"
RECORDED = FOLDER / "slurm-drmaa.json"
# Nodes that never start, so that jobs of a real site's size are accepted.
CLUSTER = """FirstJobId=424200
NodeName=big[01-20] CPUs=128 RealMemory=1000000 TmpDisk=100000 Gres=gpu:tesla:4 Feature=large State=CLOUD
PartitionName=big Nodes=big[01-20],n[1-4] Default=YES MaxTime=INFINITE"""
CATEGORIES = "small: '--mem=300 -p short --comment=small', wide: '-n 2 -c 2'"
# NumNodes and NumCPUs are only estimates while a job waits.
FIELDS = (
    "JobName Account Partition TimeLimit NumTasks CPUs/Task NtasksPerN:B:S:C MinCPUsNode MinMemoryNode MinMemoryCPU "
    "MinTmpDiskNode Features OverSubscribe Contiguous Licenses Requeue Dependency ReqNodeList ExcNodeList TresPerNode "
    "Comment StdIn StdOut StdErr WorkDir MailUser MailType Reason EligibleTime"
)


def groups() -> list[dict[str, Any]]:
    """Each has `cases`, and `because` if our results are meant to differ."""
    found: list[dict[str, Any]] = tomllib.loads((FOLDER / "cases.toml").read_text())["group"]
    for group in found:
        group["cases"] = [{"native": case} if isinstance(case, str) else case for case in group["cases"]]
    return found


def name_of(case: Case) -> str:
    return json.dumps({key: value for key, value in case.items() if key != "ours"}, ensure_ascii=False)


def queued(cluster: Cluster, job: str, case: Case) -> Result:
    record = cluster.record(job.split(".")[0])
    run("scancel", job.split(".")[0])
    unsteady = {"Reason"} if "start_time" in case else {"EligibleTime"}
    return {field: record[field] for field in FIELDS.split() if field in record and field not in unsteady}


def ended(session: drmaa1.Session, jobs: list[str]) -> Result:
    ends = " ".join(str(session.wait(job, 60).end) for job in jobs)
    files = {f"file {path}": path.read_text(errors="replace") for path in Path().rglob("*") if path.is_file()}
    return {"end": ends} | {name: re.sub("slurmstepd.*\n", "", text) for name, text in files.items()}


def observe(library: Path, cluster: Cluster, case: Case) -> Result:
    """A case with `runs` is a command that is run, in an empty folder. Any other is submitted and left waiting."""
    attributes = {key: value for key, value in case.items() if key not in ("ours", "runs", "bulk", "conf", "contact")}
    attributes["native_specification"] = attributes.pop("native", None)
    (Path.home() / ".slurm_drmaa.conf").write_text(case.get("conf", f"pool_delay: 1, job_categories: {{{CATEGORIES}}}"))
    for folder in ("sub", ORDINARY.pw_name):
        Path(folder).mkdir()
    defaults = {"job_name": "case"}
    if "runs" in case:
        defaults |= {"output_path": ":out", "native_specification": f"-p main {case.get('native', '')}"}
        del attributes["native_specification"]
    elif "start_time" not in case:
        defaults |= drmaa1.HELD
    try:
        session = drmaa1.Session(library, case.get("contact"))
        given = {key: None if value is False else value for key, value in (defaults | attributes).items()}
        template = session.template(case.get("runs", "/bin/true"), **given)
        jobs = session.bulk(template, *case["bulk"]) if "bulk" in case else [session.submit(template)]
        return ended(session, jobs) if "runs" in case else queued(cluster, jobs[0], case)
    except drmaa1.Error as error:
        return {"error": error.code.name}


def result_of(library: Path, cluster: Cluster, case: Case) -> Result:
    """Runs the case as an ordinary user, in a process of its own. Job numbers become N, and its folder becomes `.`."""
    with tempfile.TemporaryDirectory(prefix="drop-in-") as folder:
        os.chmod(folder, 0o777)
        answer = Path(folder, "answer")

        def work() -> None:
            for name in ("home", "work"):
                Path(folder, name).mkdir()
            os.chdir(f"{folder}/work")
            os.environ.update(HOME=f"{folder}/home", TZ="UTC", SLURM_CONF=str(cluster.conf), DRMAA_LOG_LEVEL="FATAL")
            cluster.env = dict(os.environ)
            answer.write_text(json.dumps(observe(library, cluster, case)))

        try:
            in_child(work, unprivileged=True)
        except AssertionError as failure:
            return {"error": str(failure).splitlines()[-1]}
        text = answer.read_text().replace(f"{folder}/work", ".").replace(f"{folder}/home", "~")
        result: Result = json.loads(re.sub(r"(?<!\d)0*424\d{3}(?!\d)", "N", text))
        return result


def main() -> None:
    with contextlib.closing(Cluster(CLUSTER)) as cluster:
        cases = [case for group in groups() for case in group["cases"]]
        results = {name_of(case): result_of(Path(sys.argv[1]).absolute(), cluster, case) for case in cases}
    # Most results are that of a plain job with a field or two changed.
    plain = results[name_of({"native": ""})]
    results |= {
        name: changes(plain, result) for name, result in results.items() if "JobName" in result and result is not plain
    }
    lines = [f"{json.dumps(name)}: {json.dumps(result)}" for name, result in results.items()]
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def changes(old: Result, new: Result) -> Result:
    """The fields in which `new` differs. One that it lacks is `-`."""
    return {field: new.get(field, "-") for field in old | new if old.get(field) != new.get(field)}


def recorded() -> dict[str, Result]:
    results: dict[str, Result] = json.loads(RECORDED.read_text())
    plain = results[name_of({"native": ""})]

    def whole(result: Result) -> Result:
        if "error" in result or "end" in result:
            return result
        return {field: value for field, value in (plain | result).items() if value != "-"}

    return {name: whole(result) for name, result in results.items()}


if __name__ == "__main__":
    main()
