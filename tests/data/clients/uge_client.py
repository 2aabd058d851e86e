"""A program for Grid Engine, written against PyPI's uge-drmaa2. Its argument names the part to run."""

import os
import platform
import sys

import drmaa2
from drmaa2 import JobSession, JobState, MonitoringSession, ReservationSession


def shell(script, **more):
    return {"remote_command": "/bin/sh", "args": ["-c", script], "output_path": "/dev/null", **more}


def raises(kind, call, *args, **keywords):
    try:
        call(*args, **keywords)
    except kind:
        return True
    return False


def jobs():
    session = JobSession("jobs")
    extras = {"uge_jt_native": "--job-name=native", "uge_jt_pe": "mpi"}
    job = session.run_job(shell("exit $CODE", job_environment={"CODE": "3"}, implementation_specific=extras))
    assert session.wait_any_terminated([job]).id == job.id
    info = job.get_info()
    assert (info.job_state, info.exit_status, info.job_name) == ("FAILED", 3, "native")
    assert info.allocated_machines[0] in {"n1", "n2", "n3", "n4", platform.node()} and job.id in str(info)
    assert [found.id for found in session.get_jobs({"allocated_machines": info.allocated_machines})] == [job.id]

    template = job.get_template()
    assert template.job_environment == {"CODE": "3"} and template.implementation_specific == extras
    template.args, template.job_environment = ["-c", "exec sleep $LONG"], {"LONG": "600"}
    again = session.run_job(template)
    del template
    again.wait_started()
    assert raises(drmaa2.UnsupportedOperation, again.terminate, auth={"username": "daemon"})
    again.terminate_forced()
    again.wait_terminated()
    assert again.get_info().terminating_signal == "SIGTERM"
    job.reap()
    assert raises(drmaa2.InvalidArgument, job.get_state)

    assert drmaa2.get_drmaa_version().major == "2" and drmaa2.get_drms_version().minor
    assert not drmaa2.drmaa_supports(drmaa2.Capability.CALLBACK)
    assert raises(drmaa2.UnsupportedOperation, drmaa2.Notification.register_event_notification, print)


def arrays():
    session = JobSession("arrays")
    array = session.run_bulk_jobs(shell("touch task$DRMAA2_INDEX$"), 1, 7, 3, 2)
    ended = session.wait_all_terminated(session.get_job_array(array.id).job_list)
    assert [task.get_state()[0] for task in ended] == [JobState.DONE] * 3
    assert sorted(os.listdir()) == ["task1", "task4", "task7"]

    tasks = session.run_bulk_jobs(shell("exec sleep 600"), 1, 2, 1, -1).job_list
    assert len(session.wait_all_started(tasks)) == 2
    assert raises(drmaa2.TimeoutError, session.wait_all_terminated, tasks, 0)
    tasks[0].terminate_all()
    assert [task.get_state()[0] for task in session.wait_all_terminated(tasks)] == [JobState.FAILED] * 2


def monitoring():
    monitor, session = MonitoringSession(), JobSession("monitored")
    machine, queue = monitor.get_all_machines(None)[0], monitor.get_all_queues(None)[0]
    assert machine.machine_os == "LINUX" and (machine.machine_arch == "X64") == (platform.machine() == "x86_64")
    assert [found.name for found in monitor.get_all_machines([machine.name, "unknown"])] == [machine.name]
    assert [found.name for found in monitor.get_all_queues([queue.name])] == [queue.name]
    job = session.run_job(shell("true", submit_as_hold=True))
    (found,) = monitor.get_all_jobs({"job_id": job.id})
    assert found.get_state()[0] == JobState.QUEUED_HELD
    found.terminate()


def reservations():
    session, jobs = ReservationSession("reserved"), JobSession("inside")
    first = session.request_reservation({"reservation_name": "first", "duration": 100, "candidate_machines": ["n3"]})
    second = session.request_reservation({"reservation_name": "second", "duration": 100})
    info = first.get_info()
    assert (info.reservation_name, info.reserved_machines, info.reserved_slots) == ("first", ["n3"], 1)
    assert [found.id for found in MonitoringSession().get_all_reservations(info)] == ["first"]
    assert len(MonitoringSession().get_all_reservations({})) == len(session.get_reservations()) == 2
    assert second.get_template().reservation_name == "second"
    job = jobs.run_job(shell("true", reservation_id=first.id))
    job.wait_terminated()
    assert job.get_info().allocated_machines == ["n3"]
    first.terminate()
    second.terminate()


globals()[sys.argv[1]]()
