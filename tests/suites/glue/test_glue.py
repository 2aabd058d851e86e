"""GLUE for a real cluster with a drained node, a busy GPU, an inactive partition and accounting limits."""

import base64
import collections
import contextlib
import re
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import DATA, run, until
from harness.cluster import Cluster
from harness.users import ORDINARY

I31, U32, U64 = 2**31 - 1, 2**32 - 1, 2**64 - 1
ODD = "für a,o=b"
CONF = f"""
VSizeFactor=110
PartitionName=capped Nodes=n[1-3] MaxTime=120 DefaultTime=30 MaxNodes=2 MaxMemPerNode=1000 DenyAccounts=physics
PartitionName=an-inactive-partition-with-a-long-name Nodes=n3 State=INACTIVE AllowGroups=root
PartitionName=paused Nodes=n3 State=DOWN MaxMemPerCPU=500 Hidden=YES
PartitionName=Main Nodes=n3 State=DRAIN
PartitionName="{ODD}" Nodes=n1
"""
# Every Debian system has these accounts. The primary group of sync and _apt is nogroup.
ACCOUNTING = [
    "add qos brief MaxWall=20 MaxJobsPerUser=3",
    "add account physics GrpSubmitJobs=70 Fairshare=12",
    "add user daemon Account=physics MaxJobs=5 MaxSubmitJobs=20 MaxWall=60 MaxTRESMins=cpu=600 MaxTRES=cpu=4,mem=1536 "
    "Fairshare=parent",
    "add user sync Account=physics MaxJobs=2 MaxWall=100 Fairshare=4",
    "add user _apt Account=physics MaxJobs=9 Fairshare=8",
    "add user bin Account=physics Partition=short QOS=brief DefaultQOS=brief Fairshare=3",
    "add user stranger Account=physics",
]
STATIC = DATA / "ldif"


@pytest.fixture(scope="module")
def cluster_with_jobs():
    with contextlib.closing(Cluster(CONF, accounting=True)) as cluster:
        for line in ACCOUNTING:
            cluster.run("sacctmgr", "-i", *line.split())
        cluster.run("scontrol", "update", "NodeName=n2", "State=DRAIN", "Reason=fan")
        sbatch = ["sbatch", "-D", "/", "-o", "/dev/null", "--wrap", "sleep 3600"]
        cluster.run(*sbatch, "-p", "gpu", "--gres=gpu:1")
        cluster.run(*sbatch, "-w", "n1", "-c2")
        user = {"user": ORDINARY.pw_uid, "group": ORDINARY.pw_gid}
        run(*sbatch, "-H", "-c2", "--array=1-3", env=cluster.env, **user)
        until(lambda: len(cluster.queue("-t", "R")) == 2)
        yield cluster


@pytest.fixture(autouse=True)
def cluster(cluster_with_jobs, built, workdir, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(cluster_with_jobs.conf))
    (workdir / "info-dynamic-slurm").symlink_to(built / "drmaa")
    monkeypatch.setenv("PATH", f"{workdir}:{built}:/usr/bin:/usr/sbin")
    return cluster_with_jobs


def parse(text):
    entries = []
    for block in re.sub(r"(?m)^#.*\n", "", text.replace("\n ", "")).strip().split("\n\n"):
        entries.append(collections.defaultdict(list))
        for line in block.splitlines():
            name, coded, value = re.fullmatch(r"([\w-]+):(:?) ?(.*)", line).groups()
            entries[-1][name].append(base64.b64decode(value).decode() if coded else value)
    return entries


def load(text):
    """What a directory with Debian's GLUE schemas holds after loading the text. No server is started."""
    with tempfile.TemporaryDirectory() as folder:
        schemas = ["core", "Glue-CORE", "Glue-MDS", "Glue-CE", "GLUE20"]
        conf = Path(folder, "slapd.conf")
        conf.write_text(
            "".join(f"include /etc/ldap/schema/{name}.schema\n" for name in schemas)
            + f"modulepath /usr/lib/ldap\nmoduleload back_mdb\ndatabase mdb\ndirectory {folder}\ndbnosync\n"
            + f'suffix "{parse(text)[0]["dn"][0]}"\n'
        )
        run("slapadd", "-f", conf, "-o", "value-check=yes", input=text)
        return parse(run("slapcat", "-f", conf))


def find(entries, dn):
    [entry] = [entry for entry in entries if re.match(dn, entry["dn"][0])]
    return entry


def check(entry, prefix, **expected):
    """None stands for an attribute that is left out."""
    lowered = {name.lower(): values for name, values in entry.items()}
    found = {name: lowered.get((prefix + name).lower()) for name in expected}
    assert found == {name: None if value is None else [str(value)] for name, value in expected.items()}


def test_glue2_tree():
    text = run("drmaa", "info", "--format", "glue2", "--host", "ce", "--site", "Zürich, ETH")
    entries = load(text)
    assert text.isascii() and len(entries) == len(parse(text))

    def share(name, **expected):
        entry = find(entries, f"GLUE2ShareID=urn:ogf:ce:sandbox:share:{name},")
        check(entry, "GLUE2ComputingShare", **expected)
        return entry

    share("capped", DefaultWallTime=1800, MaxWallTime=7200, FreeSlots=6, UsedSlots=2, MaxSlotsPerJob=8)
    share("capped", MaxMainMemory=2000, MaxVirtualMemory=2200, MaxRunningJobs=U32, ServingState="production")
    share("an-inactive-partition-with-a-long-name", ServingState="closed", MaxWallTime=U64, MaxTotalJobs=U32)
    share("paused", ServingState="queueing", MaxMainMemory=U64)
    share("paused:vo:daemon", MaxMainMemory=1536, MaxWallTime=3600)
    share("Main", ServingState="draining")
    share("main", RunningJobs=1, WaitingJobs=3, TotalJobs=4, RequestedSlots=6, FreeSlots=9, UsedSlots=3)
    share("main", MaxRunningJobs=9, MaxTotalJobs=70, MaxWallTime=172800, MaxCPUTime=U64)
    share("main:vo:daemon", RunningJobs=0, WaitingJobs=3, MaxWallTime=3600, MaxCPUTime=36000, MaxSlotsPerJob=4)
    share("main:vo:daemon", MaxRunningJobs=5, MaxUserRunningJobs=5, MaxTotalJobs=20, MaxWaitingJobs=15)
    # Of a VO's two users the unlimited one counts, and then the partition's limit.
    share("main:vo:nogroup", MaxRunningJobs=9, MaxWallTime=172800, WaitingJobs=0)
    share("short:vo:daemon", MaxWallTime=1800)
    share("short:vo:bin", MaxWallTime=1200, MaxRunningJobs=3, MaxTotalJobs=70)
    vos = {id for entry in entries for id in entry["GLUE2ShareID"] if re.search(":(main|capped|an-in.*):vo:", id)}
    assert vos == {f"urn:ogf:ce:sandbox:share:main:vo:{vo}" for vo in ("daemon", "nogroup")}

    gpus = [f"{kind}AcceleratorSlots=GPU:{count}" for kind, count in [("Total", 2), ("Free", 1), ("Used", 1)]]
    assert (share("gpu")["GLUE2EntityOtherInfo"], share("short")["GLUE2EntityOtherInfo"]) == (gpus, [])
    share("f%C3%BCr%20a%2Co%3Db", MappingQueue=ODD, FreeSlots=2, UsedSlots=2)
    check(find(entries, "GLUE2DomainID"), "GLUE2", DomainID="Zürich, ETH")
    check(find(entries, "GLUE2ManagerID"), "GLUE2ComputingManager", TotalLogicalCPUs=16, TotalSlots=12)
    check(find(entries, "GLUE2ServiceID"), "GLUE2ComputingService", RunningJobs=2, WaitingJobs=3)
    check(find(entries, "GLUE2ResourceID=.*-0g"), "GLUE2ExecutionEnvironment", TotalInstances=3, UnavailableInstances=1)

    ids = {id for entry in entries for name in entry if name.endswith("ID") for id in entry[name]}
    keys = {key for e in entries for name in e if re.search("(?<!UserDomain)ForeignKey$", name) for key in e[name]}
    assert keys <= ids


@pytest.mark.unprivileged
def test_glue1_tree():
    vos = ["--vo", "daemon:atlas", "--vo", "nogroup", "--vo", "bin:é,+"]
    entries = load(run("drmaa", "info", "--format", "glue1", "--host", "ce", "--site", "Zürich, ETH", *vos))

    def ce(name, **expected):
        check(find(entries, f"GlueCEUniqueID=ce/sandbox-{name},"), "GlueCE", **expected)

    def view(vo, name, **expected):
        check(find(entries, f"GlueVOViewLocalID={vo},GlueCEUniqueID=ce/sandbox-{name},"), "GlueCE", **expected)

    ce("capped", InfoTotalCPUs=12, PolicyAssignedJobSlots=8, StateFreeCPUs=6, StateFreeJobSlots=6)
    ce("capped", PolicyMaxWallClockTime=30, PolicyMaxObtainableWallClockTime=120, PolicyMaxSlotsPerJob=8)
    ce("an-inactive-partition-with-a-long-name", StateStatus="Closed", PolicyMaxObtainableWallClockTime=I31)
    ce("main", StateStatus="Production", StateRunningJobs=1, StateWaitingJobs=3, PolicyPriority=4)
    ce("Main~", Name="Main", StateStatus="Draining")
    ce("f%C3.*", Name="f%C3%BCr%20a,o=b", InfoTotalCPUs=4)
    view("atlas", "main", PolicyPriority=12, PolicyMaxCPUTime=600, PolicyMaxWaitingJobs=15, StateWaitingJobs=3)
    view("%C3%A9.*", "short", AccessControlBaseRule="VO:%C3%A9,+", PolicyMaxObtainableWallClockTime=20)
    assert "FreeAcceleratorSlots=GPU:1" in find(entries, "GlueCEUniqueID=ce/sandbox-gpu")["GlueCECapability"]


def test_no_vo_is_invited_to_a_partition_that_refuses_it():
    def rules(form, dn, attribute, *vos):
        entries = load(run("drmaa", "info", "--format", form, "--host", "ce", *(f"--vo={vo}" for vo in vos)))
        return {
            found[1]: entry[attribute]
            for entry in entries
            if (found := re.match(dn, entry["dn"][0])) and entry[attribute]
        }

    policies = ("glue2", r"GLUE2PolicyID=urn:ogf:ce:sandbox:share:(main|capped|an-in[\w-]*):policy", "GLUE2PolicyRule")
    ces = ("glue1", r"GlueCEUniqueID=ce/sandbox-(main|capped|an-in[\w-]*),", "GlueCEAccessControlBaseRule")
    assert rules(*policies) == {"main": ["ALL"]}
    assert rules(*policies, "daemon:atlas") == rules(*ces, "daemon:atlas") == {"main": ["VO:atlas"]}
    assert rules(*ces, "daemon:atlas", "unknown")["capped"] == ["VO:unknown"]


def configure(main="", rest="", save=lambda text: text):
    """Writes the provider's files, each as `save` changes it."""
    Path("ldif").mkdir(exist_ok=True)
    files = {f"ldif/{file.name}": file.read_text() for file in STATIC.iterdir()}
    files["bdii.conf"] = "BDII_LOG_LEVEL=ERROR\nBDII_LDIF_DIR=ldif\n"
    files["provider.conf"] = (
        "[loggers]\nkeys=root\n[Main]\nbdii-configfile: bdii.conf\n"
        f"vomap =\n  daemon:atlas\n  nogroup:cms\n{main}\n{rest}\n"
    )
    for name, text in files.items():
        Path(name).write_bytes(save(text).encode())


def provide(*args):
    return subprocess.run(["info-dynamic-slurm", *(args or ["provider.conf"])], capture_output=True, text=True)


def test_overlay(cluster):
    configure()
    done = provide()
    updates, version = parse(done.stdout), cluster.run("sinfo", "--version").split()[-1]
    assert done.returncode == 0 and done.stderr.count("is no partition") == 2
    assert [entry["dn"][0].split(",")[0] for entry in updates] == [
        "GlueCEUniqueID=ce:8443/cream-slurm-first",
        "GlueVOViewLocalID=atlas",
        "GlueVOViewLocalID=alice",
        "GlueCEUniqueID=ce:8443/cream-slurm-gone",
        "GLUE2ManagerID=manager",
        *(f"GLUE2ShareID={name}" for name in ("atlas-gpu", "anyone", "gone")),
    ]
    ce, atlas, alice, gone, manager, share, anyone, gone2 = updates
    check(ce, "GlueCE", InfoLRMSVersion=version, StateStatus="Production", PolicyMaxRunningJobs=9, StateTotalJobs=None)
    check(atlas, "GlueCE", PolicyMaxRunningJobs=5, StateFreeJobSlots=9, StateStatus=None, InfoLRMSVersion=None)
    check(alice, "GlueCE", PolicyMaxRunningJobs=9)
    check(gone, "GlueCE", StateStatus="Closed", InfoTotalCPUs=None, PolicyMaxWallClockTime=I31)
    check(manager, "GLUE2", ManagerProductVersion=version)
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", *share["GLUE2EntityCreationTime"])
    check(share, "GLUE2ComputingShare", MaxWallTime=3600, FreeSlots=3, FreeAcceleratorSlots=None, RunningJobs=None)
    check(anyone, "GLUE2ComputingShare", MaxWallTime=U64, FreeSlots=2, MaxRunningJobs=9)
    check(gone2, "GLUE2ComputingShare", ServingState="closed", FreeSlots=None)
    assert "objectClass" not in done.stdout

    # Merged as BDII merges them, they are valid entries.
    by_dn = {entry["dn"][0]: entry for entry in updates}
    for file in ("glue1.ldif", "glue2.ldif"):
        merged = [entry | by_dn.get(entry["dn"][0], {}) for entry in parse((STATIC / file).read_text())]
        blocks = (
            "".join(f"{name}:: {base64.b64encode(v.encode()).decode()}\n" for name in entry for v in entry[name])
            for entry in merged
        )
        assert len(load("\n".join(blocks))) == len(merged)


def test_provider_settings():
    configure("outputformat = GLUE2\nenable_glue_2_1 = True")
    _, gpu, other, _ = parse(provide().stdout)
    check(gpu, "GLUE2ComputingShare", FreeAcceleratorSlots="GPU:1", UsedAcceleratorSlots="GPU:1")
    check(other, "GLUE2ComputingShare", FreeAcceleratorSlots="GPU:0")

    for status, state in [(1, "Draining"), (2, "Draining"), (3, "Production")]:
        configure(rest=f"[WSInterface]\nstatus-probe = \"sh -c 'echo noise | tee -a probed; exit {status}'\"")
        text = provide().stdout
        assert f"Status: {state}" in text and f"State: {state.lower()}" in text and "noise" not in text
    assert Path("probed").read_text().count("noise") == 3

    configure("outputformat = glue1")
    Path("ldif/static-file-CE.ldif").write_text("dn: GlueCEUniqueID=only\nGlueCEName: gpu\n")
    assert [entry["dn"] for entry in parse(provide().stdout)] == [["GlueCEUniqueID=only"]]
    Path("bdii.conf").write_text("BDII_LDIF_DIR=absent")
    done = provide()
    assert (done.returncode, done.stdout) == (0, "") and "no LDIF file in absent" in done.stderr


def test_files_however_saved():
    def result(save):
        configure(save=save)
        return re.sub("CreationTime: .*", "", provide().stdout)

    def other_case(text):
        return re.sub(r"(?m)^(\[\w+\]|[\w-]+ ?[:=])", lambda found: found[0].swapcase(), text)

    def blank_lines(text):
        return "\n" + (text.replace("\n\n", "\n\n \n\n") if "dn:" in text else text.replace("\n", "\n\n"))

    clean = result(lambda text: text)
    assert "MaxRunningJobs: 5" in clean
    assert result(lambda text: text.replace("\n", "\r")) == clean
    for save in (lambda text: text.replace("\n", "\r\n"), lambda text: "\ufeff" + text, other_case, blank_lines):
        assert result(save) == clean


def test_provider_prints_all_or_nothing(cluster):
    def refusal(*args):
        done = provide(*args)
        assert not done.stdout
        return done.returncode, done.stderr

    assert refusal("a", "b") == (1, "Usage: info-dynamic-slurm <config-file>\n")
    for file, text, cause in [
        ("provider.conf", None, "can't read provider.conf"),
        ("provider.conf", "[Main]\noutputformat = glue3", "must be glue1, glue2 or both"),
        ("provider.conf", "[Main]\noutputformat glue2", "key = value"),
        ("bdii.conf", None, "can't read bdii.conf"),
        ("ldif/z.ldif", "dn: a=1\nwords\n", "z.ldif: line 2"),
    ]:
        configure()
        Path(file).write_text(text) if text else Path(file).unlink()
        status, message = refusal()
        assert status == 2 and cause in message
    Path("ldif/z.ldif").unlink()
    with cluster.accounting_down():
        status, message = refusal()
    assert status == 2 and "sacctmgr" in message
