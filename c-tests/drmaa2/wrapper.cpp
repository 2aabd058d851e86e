// The C++ wrapper. Each argument names a case, which runs on the default contact.
#include <drmaa2.hpp>

#include <sys/wait.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <thread>

using namespace drmaa2;
using namespace std::chrono_literals;
using Strings = std::vector<std::string>;

#define CHECK(condition) \
    ((condition) ? void() : (std::fprintf(stderr, "line %d: %s\n", __LINE__, #condition), std::exit(1)))

// Whether the call throws an error with that code, and with `words` in its text.
template <typename Call> static bool throws(drmaa2_error code, const std::string &words, Call call) {
    try {
        call();
    } catch (const Error &error) {
        if (error.code() == code && std::string(error.what()).find(words) != std::string::npos) return true;
        std::fprintf(stderr, "got %d: %s\n", error.code(), error.what());
    }
    return false;
}

static std::string contents(const std::string &path) {
    std::ifstream file(path);
    return {std::istreambuf_iterator<char>(file), {}};
}

static JobTemplate shell(const std::string &script) { return JobTemplate("sh", {"-c", script}); }

static JobTemplate held() {
    JobTemplate request("true");
    request.submit_as_hold = true;
    return request;
}

static void outcomes() {
    JobSession session;
    auto request = shell("echo \"$A|$0|$1\"; echo trouble >&2; exit 3");
    request.args.insert(request.args.end(), {"", "it's $HOME"});
    request.job_environment = {{"A", "two words"}};
    request.output_path = "out";
    request.join_files = true;
    request.job_name = "named";
    auto before = std::chrono::system_clock::now() - 2s;
    Job job = session.run_job(request);
    JobInfo info = job.wait();
    CHECK(!info.succeeded() && info.state == JobState::failed && info.exit_status == 3 && info.cause == "finished");
    CHECK(info.job_id == job.id() && info.job_name == "named" && info.allocated_machines.size() == 1);
    CHECK(info.submission_time > before && info.finish_time >= info.dispatch_time && info.wallclock_time);
    CHECK(contents("out") == "two words||it's $HOME\ntrouble\n");
    CHECK(session.run_job(JobTemplate("true")).wait().succeeded());
    info = session.run_job(shell("kill -KILL $$")).wait();
    CHECK(!info.succeeded() && !info.exit_status && info.terminating_signal == "SIGKILL");
}

static void control_and_timeouts() {
    // The job keeps its temporary session.
    Job job = JobSession().run_job(held());
    CHECK(job.state() == JobState::queued_held);
    CHECK(!job.wait_terminated(0s) && !job.wait_terminated(-1s) && !job.wait_started(1ms));
    JobInfo info = job.info();
    CHECK(!info.exit_status && !info.finish_time && !info.dispatch_time && info.cause.empty());
    CHECK(throws(DRMAA2_INVALID_STATE, job.id(), [&] { job.reap(); }));
    job.release();
    CHECK(job.wait_terminated(std::chrono::hours::max()) && job.wait_started() && job.state() == JobState::done);
    job.reap();
    CHECK(throws(DRMAA2_INVALID_ARGUMENT, job.id(), [&] { job.state(); }));
}

static void arrays() {
    JobSession session;
    JobArray array = session.run_bulk_jobs(held(), 2, 8, 3, 2);
    auto tasks = session.job_array(array.id()).jobs();
    CHECK(tasks.size() == 3 && tasks[2].id() == array.id() + "_8" && session.jobs().size() == 3);
    CHECK(!session.wait_any_terminated(tasks, 0s));
    tasks[1].terminate();
    CHECK(session.wait_any_terminated(tasks) == 1u && tasks[1].info().cause == "cancelled");
    // Each end lets another task go.
    Strings order;
    session.for_each_terminated(tasks, [&](const Job &task) {
        order.push_back(task.id());
        if (order.size() < 3) tasks[order.size() == 1 ? 2 : 0].release();
    });
    CHECK(order == (Strings{tasks[1].id(), tasks[2].id(), tasks[0].id()}));
    CHECK(throws(DRMAA2_INVALID_STATE, "", [&] { array.terminate(); }));
    array.reap();
    CHECK(session.jobs().empty());
    session.for_each_terminated({}, [](const Job &) { CHECK(false); });
}

static void every_field() {
    JobTemplate request("program", {"argument"});
    request.job_environment = {{"NAME", "value"}};
    request.working_directory = "/directory", request.input_path = "in";
    request.output_path = "out", request.error_path = "err";
    request.stage_in_files = {{"a", "b"}}, request.stage_out_files = {{"c", "d"}};
    request.job_name = "name", request.job_category = "accelerated";
    request.queue_name = "dummy", request.accounting_id = "account";
    request.submit_as_hold = request.email_on_terminated = true;
    request.priority = -5;
    request.start_time = std::chrono::system_clock::from_time_t(4000000000);
    request.deadline_time = *request.start_time + 1h;
    request.email = {"a@example.org"};
    request.min_slots = 2, request.max_slots = 3, request.min_phys_memory_kib = 4096;
    request.candidate_machines = {MonitoringSession("dummy").machines().at(0).name};
    request.machine_os = DRMAA2_LINUX, request.machine_arch = DRMAA2_X64;
    request.time_limit = 2min;
    request.resource_limits = {{DRMAA2_OPEN_FILES, "64"}, {"WALLCLOCK_TIME", "1"}};
    request.native = "--comment=x";
    request.attributes = {{"libdrmaa_jt_placement_seed", "7"}};

    Job job = JobSession::temporary("dummy").run_job(request);
    auto got = detail::own(drmaa2_j_get_jtemplate(job.handle()), drmaa2_jtemplate_free);
    CHECK((Strings{got->remoteCommand, got->workingDirectory, got->inputPath, got->outputPath, got->errorPath,
                   got->jobName, got->jobCategory, got->queueName, got->accountingId} ==
           Strings{"program", "/directory", "in", "out", "err", "name", "accelerated", "dummy", "account"}));
    CHECK(detail::strings(got->args) == request.args && detail::strings(got->email) == request.email);
    CHECK(detail::strings(got->candidateMachines) == request.candidate_machines);
    CHECK((Strings{drmaa2_dict_get(got->jobEnvironment, "NAME"), drmaa2_dict_get(got->stageInFiles, "a"),
                   drmaa2_dict_get(got->stageOutFiles, "c"), drmaa2_dict_get(got->resourceLimits, DRMAA2_OPEN_FILES),
                   drmaa2_dict_get(got->resourceLimits, DRMAA2_WALLCLOCK_TIME),
                   detail::take(drmaa2_get_instance_value(got.get(), "libdrmaa_jt_native")),
                   detail::take(drmaa2_get_instance_value(got.get(), "libdrmaa_jt_placement_seed"))} ==
           Strings{"value", "b", "d", "64", "120", "--comment=x", "7"}));
    CHECK(got->submitAsHold && got->emailOnTerminated && !got->emailOnStarted && !got->rerunnable && !got->joinFiles);
    CHECK(got->priority == -5 && got->startTime == 4000000000 && got->deadlineTime == 4000003600);
    CHECK(got->minSlots == 2 && got->maxSlots == 3 && got->minPhysMemory == 4096);
    CHECK(got->machineOS == DRMAA2_LINUX && got->machineArch == DRMAA2_X64);
}

static void refusals() {
    JobSession session;
    auto refused = [&](const char *words, auto change) {
        JobTemplate request = held();
        change(request);
        return throws(DRMAA2_INVALID_ARGUMENT, words, [&] { session.run_job(request); });
    };
    CHECK(refused("remoteCommand", [](JobTemplate &it) { it.remote_command.clear(); }));
    CHECK(refused("NUL byte after \"rm a\"", [](JobTemplate &it) { it.args = {"ok", std::string("rm a\0b", 6)}; }));
    CHECK(refused("min_slots", [](JobTemplate &it) { it.min_slots = -1; }));
    CHECK(refused("WALLCLOCK_TIME", [](JobTemplate &it) { it.time_limit = -1s; }));
    CHECK(refused("colour", [](JobTemplate &it) { it.attributes["colour"] = "red"; }));
    CHECK(throws(DRMAA2_INVALID_ARGUMENT, "", [&] { session.run_bulk_jobs(held(), 0, 3); }));
    CHECK(throws(DRMAA2_INVALID_ARGUMENT, "", [&] { session.wait_any_terminated({}); }));
    CHECK(throws(DRMAA2_INVALID_ARGUMENT, "nonsense", [] { JobSession::open_or_create("new", "nonsense"); }));
    CHECK(throws(DRMAA2_INVALID_ARGUMENT, "absent", [] { JobSession::open("absent"); }));
    CHECK(session.jobs().empty());
}

static void lifetimes() {
    {
        std::optional<JobSession> temporary(std::in_place);
        if (fork() == 0) {
            temporary.reset();
            execlp("true", "true", nullptr);
        }
        wait(nullptr);
        CHECK(JobSession::names() == Strings{temporary->name()});
        std::thread other([copy = *temporary] { CHECK(copy.run_job(JobTemplate("true")).wait().succeeded()); });
        temporary.reset();
        other.join();
    }
    // A cancellation waits until the calls have returned.
    std::thread([] {
        pthread_cancel(pthread_self());
        CHECK(JobSession().run_job(JobTemplate("true")).wait().succeeded());
    }).join();
    CHECK(JobSession::names().empty());
    JobSession::temporary().close();
    CHECK(JobSession::names().empty());

    std::string id = JobSession::create("kept").run_job(held()).id();
    CHECK(throws(DRMAA2_INVALID_ARGUMENT, "kept", [] { JobSession::create("kept"); }));
    JobSession session = JobSession::open_or_create("kept");
    Job job = session.jobs().at(0);
    session.close();
    CHECK(throws(DRMAA2_INVALID_SESSION, "", [&] { session.jobs(); }));
    job.terminate();
    CHECK(job.id() == id && job.wait().cause == "cancelled");
    JobSession::destroy("kept");
    CHECK(throws(DRMAA2_INVALID_SESSION, "", [&] { job.info(); }));
}

// It needs `missing_jobs: reveal`.
static void lost_jobs() {
    JobSession session = JobSession::temporary("dummy:end=vanish");
    JobInfo info = session.run_job(JobTemplate("true")).wait();
    CHECK(info.state == JobState::undetermined && info.cause == "lost" && !info.succeeded());
    session.run_job(JobTemplate("true"));
    session.for_each_terminated(session.jobs(), [](const Job &job) { job.reap(); });
    CHECK(session.jobs().empty());
}

static void monitoring() {
    Job ours = JobSession().run_job(held());
    auto jobs = MonitoringSession().jobs();
    auto seen = std::find_if(jobs.begin(), jobs.end(), [&](const Job &job) { return job.id() == ours.id(); });
    CHECK(seen != jobs.end() && seen->state() == JobState::queued_held);
    seen->terminate();
    CHECK(ours.wait().cause == "cancelled");
    MonitoringSession monitor;
    MachineInfo first = monitor.machines().at(0);
    CHECK(!monitor.queues().empty() && !first.name.empty() && first.available && first.phys_memory_kib > 0);
    CHECK(first.sockets * first.cores_per_socket * first.threads_per_core > 0 && first.machine_os == DRMAA2_LINUX);
}

int main(int argc, char **argv) {
    const std::map<std::string, void (*)()> cases = {
        {"outcomes", outcomes},   {"control_and_timeouts", control_and_timeouts},
        {"arrays", arrays},       {"every_field", every_field},
        {"refusals", refusals},   {"lifetimes", lifetimes},
        {"monitoring", monitoring}, {"lost_jobs", lost_jobs},
    };
    for (int i = 1; i < argc; i++) cases.at(argv[i])();
}
