// DRMAA 2 for C++17: job sessions and monitoring, on top of drmaa2.h. Link with -ldrmaa2, or with CMake's drmaa::cxx.
//
// - Nothing is freed by hand. Copies of a session, a job or an array refer to the same one, and a job keeps its
//   session alive.
// - A failing call throws drmaa2::Error. A job that fails is no error: its JobInfo tells.
// - An empty string, list or optional is unset.
// - Every function may be called from any thread.
// - handle() lends the C object, for the functions of drmaa2.h that are not wrapped here.
#ifndef DRMAA2_HPP
#define DRMAA2_HPP

#if __cplusplus < 201703L
#error "drmaa2.hpp needs C++17; drmaa2.h works with any C++"
#endif

#include <string.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "drmaa2.h"

namespace drmaa2 {

using TimePoint = std::chrono::system_clock::time_point;
// Any std::chrono duration converts to this. A wait rounds it up to whole seconds.
using Timeout = std::chrono::duration<double>;

class Error : public std::runtime_error {
public:
    Error(drmaa2_error code, const std::string &text) : std::runtime_error(text), code_(code) {}
    drmaa2_error code() const noexcept { return code_; }

private:
    drmaa2_error code_;
};

enum class JobState {
    undetermined = DRMAA2_UNDETERMINED,
    queued = DRMAA2_QUEUED,
    queued_held = DRMAA2_QUEUED_HELD,
    running = DRMAA2_RUNNING,
    suspended = DRMAA2_SUSPENDED,
    requeued = DRMAA2_REQUEUED,
    requeued_held = DRMAA2_REQUEUED_HELD,
    done = DRMAA2_DONE,
    failed = DRMAA2_FAILED,
};

// What to run, and how. DRMAA2_INDEX, DRMAA2_HOME_DIR and DRMAA2_WORKING_DIR work in the command, its arguments and paths.
struct JobTemplate {
    JobTemplate() = default;
    explicit JobTemplate(std::string program, std::vector<std::string> arguments = {})
        : remote_command(std::move(program)), args(std::move(arguments)) {}

    std::string remote_command;
    std::vector<std::string> args;
    std::map<std::string, std::string> job_environment;
    std::string working_directory, input_path, output_path, error_path;
    bool join_files = false;
    std::map<std::string, std::string> stage_in_files, stage_out_files;

    std::string job_name, job_category, queue_name, accounting_id, reservation_id;
    bool submit_as_hold = false, rerunnable = false;
    std::optional<long long> priority;
    std::optional<TimePoint> start_time, deadline_time;
    std::vector<std::string> email;
    bool email_on_started = false, email_on_terminated = false;

    std::optional<long long> min_slots, max_slots, min_phys_memory_kib;
    std::vector<std::string> candidate_machines;
    drmaa2_os machine_os = DRMAA2_UNSET_OS;
    drmaa2_cpu machine_arch = DRMAA2_UNSET_CPU;
    // It overrides DRMAA2_WALLCLOCK_TIME in resource_limits.
    std::optional<std::chrono::seconds> time_limit;
    std::map<std::string, std::string> resource_limits;

    // sbatch's options, quoted as in a shell. They override the other fields.
    std::string native;
    // The other extra attributes, such as libdrmaa_jt_placements.
    std::map<std::string, std::string> attributes;
};

// A job at one moment.
struct JobInfo {
    // It has ended with exit status 0.
    bool succeeded() const noexcept { return state == JobState::done; }

    std::string job_id, job_name, job_owner, queue_name, submission_machine;
    JobState state = JobState::undetermined;
    std::string sub_state;
    // How it ended or why it waits, for people to read.
    std::string annotation;
    // Once it has ended: finished, cancelled, timed_out, out_of_memory, node_failure, preempted, launch_failure or lost.
    std::string cause;
    std::optional<int> exit_status;
    std::string terminating_signal;
    std::vector<std::string> allocated_machines;
    std::optional<long long> slots, peak_memory_bytes;
    std::optional<std::chrono::seconds> wallclock_time, cpu_time;
    std::optional<TimePoint> submission_time, dispatch_time, finish_time;
};

struct MachineInfo {
    std::string name;
    bool available = false;
    long long sockets = 0, cores_per_socket = 0, threads_per_core = 0, phys_memory_kib = 0;
    std::optional<float> load;
    drmaa2_os machine_os = DRMAA2_UNSET_OS;
    drmaa2_cpu machine_arch = DRMAA2_UNSET_CPU;
};

namespace detail {

template <typename T> std::shared_ptr<T> own_or_null(T *pointer, void (*release)(T **)) {
    return std::shared_ptr<T>(pointer, [release](T *owned) { release(&owned); });
}

inline std::string text(const char *string) { return string ? string : ""; }

[[noreturn]] inline void fail() {
    drmaa2_error code = drmaa2_lasterror();
    throw Error(code, text(own_or_null(drmaa2_lasterror_text(), drmaa2_string_free).get()));
}

inline void check(drmaa2_error code) {
    if (code != DRMAA2_SUCCESS) fail();
}

// Takes over what the library returned, and throws if that is NULL.
template <typename T> std::shared_ptr<T> own(T *pointer, void (*release)(T **)) {
    if (!pointer) fail();
    return own_or_null(pointer, release);
}

inline std::string take(drmaa2_string string) { return own(string, drmaa2_string_free).get(); }

template <typename T> std::vector<T *> entries(drmaa2_list list) {
    std::vector<T *> all;
    for (long i = 0, size = list ? drmaa2_list_size(list) : 0; i < size; i++) {
        all.push_back(static_cast<T *>(const_cast<void *>(drmaa2_list_get(list, i))));
    }
    return all;
}

inline std::vector<std::string> strings(drmaa2_list list) {
    auto all = entries<char>(list);
    return {all.begin(), all.end()};
}

// C would cut the string at a NUL.
inline char *c_string(const std::string &string) {
    if (string.find('\0') == std::string::npos) return const_cast<char *>(string.c_str());
    throw Error(DRMAA2_INVALID_ARGUMENT, "a string has a NUL byte after \"" + text(string.c_str()) + '"');
}

inline char *c_string_or_null(const std::string &string) { return string.empty() ? nullptr : c_string(string); }

// C would take -1 for unset.
inline long long c_number(const std::optional<long long> &number, const char *name) {
    if (number == DRMAA2_UNSET_NUM) throw Error(DRMAA2_INVALID_ARGUMENT, text(name) + " can't be -1");
    return number.value_or(DRMAA2_UNSET_NUM);
}

// In C, the first seconds before 1970 have special meanings.
inline time_t c_time(const std::optional<TimePoint> &time) {
    return time ? std::max<time_t>(1, std::chrono::system_clock::to_time_t(*time)) : DRMAA2_UNSET_TIME;
}

inline time_t c_timeout(Timeout timeout) {
    if (timeout.count() > 1e9) return DRMAA2_INFINITE_TIME;
    return timeout.count() > 0 ? static_cast<time_t>(std::ceil(timeout.count())) : DRMAA2_ZERO_TIME;
}

// False if the wait timed out. INVALID_STATE is for jobs that the scheduler has lost, and their wait is over.
inline bool in_time(drmaa2_error code) {
    if (code != DRMAA2_TIMEOUT && code != DRMAA2_INVALID_STATE) check(code);
    return code != DRMAA2_TIMEOUT;
}

template <typename T> std::optional<T> if_set(long long value) {
    if (value < 0) return std::nullopt;
    if constexpr (std::is_same_v<T, TimePoint>) {
        return std::chrono::system_clock::from_time_t(value);
    } else {
        return T(value);
    }
}

// The C form of a template. It points into the strings of `from`, which must outlast it.
class CTemplate {
public:
    explicit CTemplate(const JobTemplate &from) : limits_(from.resource_limits) {
        drmaa2_jtemplate_s &to = *owner_;
        for (const auto &[name, value] : from.attributes) set(name, value);
        if (!from.native.empty()) set("libdrmaa_jt_native", from.native);
        if (from.time_limit) {
            limits_.erase("WALLCLOCK_TIME");
            limits_[DRMAA2_WALLCLOCK_TIME] = std::to_string(from.time_limit->count());
        }
        copy(to.remoteCommand, from.remote_command);
        lend(to.args, from.args);
        lend(to.jobEnvironment, from.job_environment);
        copy(to.workingDirectory, from.working_directory);
        copy(to.inputPath, from.input_path);
        copy(to.outputPath, from.output_path);
        copy(to.errorPath, from.error_path);
        to.joinFiles = drmaa2_bool(from.join_files);
        lend(to.stageInFiles, from.stage_in_files);
        lend(to.stageOutFiles, from.stage_out_files);
        copy(to.jobName, from.job_name);
        copy(to.jobCategory, from.job_category);
        copy(to.queueName, from.queue_name);
        copy(to.accountingId, from.accounting_id);
        copy(to.reservationId, from.reservation_id);
        to.submitAsHold = drmaa2_bool(from.submit_as_hold);
        to.rerunnable = drmaa2_bool(from.rerunnable);
        to.priority = c_number(from.priority, "priority");
        to.startTime = c_time(from.start_time);
        to.deadlineTime = c_time(from.deadline_time);
        lend(to.email, from.email);
        to.emailOnStarted = drmaa2_bool(from.email_on_started);
        to.emailOnTerminated = drmaa2_bool(from.email_on_terminated);
        to.minSlots = c_number(from.min_slots, "min_slots");
        to.maxSlots = c_number(from.max_slots, "max_slots");
        to.minPhysMemory = c_number(from.min_phys_memory_kib, "min_phys_memory_kib");
        lend(to.candidateMachines, from.candidate_machines);
        to.machineOS = from.machine_os;
        to.machineArch = from.machine_arch;
        lend(to.resourceLimits, limits_);
    }

    drmaa2_jtemplate get() const { return owner_.get(); }

private:
    void set(const std::string &name, const std::string &value) {
        check(drmaa2_set_instance_value(get(), c_string(name), c_string(value)));
    }

    // The template frees its own strings.
    static void copy(drmaa2_string &field, const std::string &string) {
        if (!string.empty() && !(field = strdup(c_string(string)))) throw std::bad_alloc();
    }

    static void lend(drmaa2_list &field, const std::vector<std::string> &all) {
        if (!all.empty() && !(field = drmaa2_list_create(DRMAA2_STRINGLIST, nullptr))) fail();
        for (const auto &string : all) check(drmaa2_list_add(field, c_string(string)));
    }

    static void lend(drmaa2_dict &field, const std::map<std::string, std::string> &all) {
        if (!all.empty() && !(field = drmaa2_dict_create(nullptr))) fail();
        for (const auto &[key, value] : all) check(drmaa2_dict_set(field, c_string(key), c_string(value)));
    }

    std::map<std::string, std::string> limits_;
    std::shared_ptr<drmaa2_jtemplate_s> owner_ = own(drmaa2_jtemplate_create(), drmaa2_jtemplate_free);
};

}  // namespace detail

class Job {
public:
    // Such as "123", or "123_4" for a task of an array.
    std::string id() const { return job_->id; }

    JobState state() const {
        drmaa2_jstate found = drmaa2_j_get_state(handle(), nullptr);
        if (found == DRMAA2_UNSET_JSTATE) detail::fail();
        return JobState(found);
    }

    JobInfo info() const {
        using namespace detail;
        auto from = own(drmaa2_j_get_info(handle()), drmaa2_jinfo_free);
        auto attribute = [&](const char *name) { return take(drmaa2_get_instance_value(from.get(), name)); };
        JobInfo to;
        to.job_id = text(from->jobId);
        to.job_name = text(from->jobName);
        to.job_owner = text(from->jobOwner);
        to.queue_name = text(from->queueName);
        to.submission_machine = text(from->submissionMachine);
        to.state = JobState(from->jobState);
        to.sub_state = text(from->jobSubState);
        to.annotation = text(from->annotation);
        to.cause = attribute("libdrmaa_ji_cause");
        to.exit_status = if_set<int>(from->exitStatus);
        to.terminating_signal = text(from->terminatingSignal);
#ifdef DRMAA2_GRIDENGINE
        to.allocated_machines = strings(from->allocatedMachines);
#else
        for (auto slot : entries<drmaa2_slotinfo_s>(from->allocatedMachines)) {
            to.allocated_machines.push_back(text(slot->machineName));
        }
#endif
        to.slots = if_set<long long>(from->slots);
        if (auto peak = attribute("libdrmaa_ji_peak_memory"); !peak.empty()) to.peak_memory_bytes = std::stoll(peak);
        to.wallclock_time = if_set<std::chrono::seconds>(from->wallclockTime);
        to.cpu_time = if_set<std::chrono::seconds>(from->cpuTime);
        to.submission_time = if_set<TimePoint>(from->submissionTime);
        to.dispatch_time = if_set<TimePoint>(from->dispatchTime);
        to.finish_time = if_set<TimePoint>(from->finishTime);
        return to;
    }

    // Waits for the job's end, and tells how it ended.
    JobInfo wait() const {
        wait_terminated(Timeout::max());
        return info();
    }

    // These two give false if the time runs out first.
    bool wait_terminated(Timeout timeout) const {
        return detail::in_time(drmaa2_j_wait_terminated(handle(), detail::c_timeout(timeout)));
    }
    bool wait_started(Timeout timeout = Timeout::max()) const {
        return detail::in_time(drmaa2_j_wait_started(handle(), detail::c_timeout(timeout)));
    }

    void hold() const { detail::check(drmaa2_j_hold(handle())); }
    void release() const { detail::check(drmaa2_j_release(handle())); }
    void suspend() const { detail::check(drmaa2_j_suspend(handle())); }
    void resume() const { detail::check(drmaa2_j_resume(handle())); }
    void terminate() const { detail::check(drmaa2_j_terminate(handle())); }
    // Drops an ended job from its session.
    void reap() const { detail::check(drmaa2_j_reap(handle())); }

    drmaa2_j handle() const noexcept { return job_.get(); }

private:
    friend class JobArray;
    friend class JobSession;
    friend class MonitoringSession;

    Job(std::shared_ptr<void> session, std::shared_ptr<drmaa2_j_s> job)
        : session_(std::move(session)), job_(std::move(job)) {}

    // The jobs share the list that owns them.
    static std::vector<Job> all(const std::shared_ptr<void> &session, drmaa2_j_list returned) {
        auto list = detail::own(returned, drmaa2_list_free);
        std::vector<Job> jobs;
        for (drmaa2_j job : detail::entries<drmaa2_j_s>(list.get())) jobs.push_back(Job(session, {list, job}));
        return jobs;
    }

    std::shared_ptr<void> session_;
    std::shared_ptr<drmaa2_j_s> job_;
};

// A control call passes over the tasks that it doesn't apply to, and throws if that is all of them.
class JobArray {
public:
    std::string id() const { return array_->id; }
    // The tasks that are not reaped, in the order of their indices.
    std::vector<Job> jobs() const { return Job::all(session_, drmaa2_jarray_get_jobs(handle())); }

    void hold() const { detail::check(drmaa2_jarray_hold(handle())); }
    void release() const { detail::check(drmaa2_jarray_release(handle())); }
    void suspend() const { detail::check(drmaa2_jarray_suspend(handle())); }
    void resume() const { detail::check(drmaa2_jarray_resume(handle())); }
    void terminate() const { detail::check(drmaa2_jarray_terminate(handle())); }
    void reap() const { detail::check(drmaa2_jarray_reap(handle())); }

    drmaa2_jarray handle() const noexcept { return array_.get(); }

private:
    friend class JobSession;

    JobArray(std::shared_ptr<void> session, drmaa2_jarray returned)
        : session_(std::move(session)), array_(detail::own(returned, drmaa2_jarray_free)) {}

    std::shared_ptr<void> session_;
    std::shared_ptr<drmaa2_jarray_s> array_;
};

// Jobs keep running when their session goes. `contact` picks the backend, such as "slurm" or "local".
class JobSession {
public:
    // A temporary session on the default backend.
    JobSession() : JobSession(temporary()) {}

    // A session that is deleted when it and its jobs have gone out of scope.
    static JobSession temporary(const std::string &contact = "") {
        drmaa2_jsession created = drmaa2_create_jsession(nullptr, detail::c_string_or_null(contact));
        if (!created) detail::fail();
        JobSession session({created, [creator = getpid()](drmaa2_jsession owned) {
            // A forked child must not delete its parent's session.
            if (getpid() == creator) drmaa2_destroy_jsession(owned->name);
            drmaa2_jsession_free(&owned);
        }});
        detail::check(drmaa2_jsession_set_temporary(created));
        return session;
    }

    // A stored session, which any of the user's processes can open by its name until it is destroyed.
    static JobSession create(const std::string &name, const std::string &contact = "") {
        auto created = drmaa2_create_jsession(detail::c_string(name), detail::c_string_or_null(contact));
        return JobSession(detail::own(created, drmaa2_jsession_free));
    }
    static JobSession open(const std::string &name) {
        return JobSession(detail::own(drmaa2_open_jsession(detail::c_string(name)), drmaa2_jsession_free));
    }
    // `contact` counts only if the session is new.
    static JobSession open_or_create(const std::string &name, const std::string &contact = "") {
        try {
            return create(name, contact);
        } catch (const Error &) {
            auto taken = names();
            if (std::find(taken.begin(), taken.end(), name) == taken.end()) throw;
        }
        return open(name);
    }
    static void destroy(const std::string &name) { detail::check(drmaa2_destroy_jsession(detail::c_string(name))); }
    static std::vector<std::string> names() {
        return detail::strings(detail::own(drmaa2_get_jsession_names(), drmaa2_list_free).get());
    }

    std::string name() const { return session_->name; }
    std::string contact() const { return session_->contact; }

    Job run_job(const JobTemplate &request) const {
        detail::CTemplate converted(request);
        return Job(session_, detail::own(drmaa2_jsession_run_job(handle(), converted.get()), drmaa2_j_free));
    }

    // A task for each index from `first` to `last`, both included. Indices start at 1 or above.
    JobArray run_bulk_jobs(const JobTemplate &request, long long first, long long last, long long step = 1,
                           std::optional<long long> max_parallel = std::nullopt) const {
        detail::CTemplate converted(request);
        long long most = detail::c_number(max_parallel, "max_parallel");
        return JobArray(session_, drmaa2_jsession_run_bulk_jobs(handle(), converted.get(), first, last, step, most));
    }

    // Those that are not reaped.
    std::vector<Job> jobs() const { return Job::all(session_, drmaa2_jsession_get_jobs(handle(), nullptr)); }
    JobArray job_array(const std::string &id) const {
        return JobArray(session_, drmaa2_jsession_get_job_array(handle(), detail::c_string(id)));
    }

    // The position of a job that has ended, or nothing if the time runs out first.
    std::optional<std::size_t> wait_any_terminated(const std::vector<Job> &among, Timeout timeout = Timeout::max()) const {
        return position_of_ended(list_of(among).get(), timeout);
    }

    // Calls `visit` with each of the jobs as it ends.
    template <typename Visit> void for_each_terminated(const std::vector<Job> &among, Visit visit) const {
        auto list = list_of(among);
        for (std::deque<Job> left(among.begin(), among.end()); !left.empty();) {
            auto position = static_cast<long>(position_of_ended(list.get(), Timeout::max()).value());
            auto found = left.begin() + position;
            Job ended = *found;
            left.erase(found);
            detail::check(drmaa2_list_del(list.get(), position));
            visit(ended);
        }
    }

    // Saves the session now, and throws if that fails. Going out of scope saves it too, but can't report a failure.
    void close() const { detail::check(drmaa2_close_jsession(handle())); }

    drmaa2_jsession handle() const noexcept { return session_.get(); }

private:
    explicit JobSession(std::shared_ptr<drmaa2_jsession_s> session) : session_(std::move(session)) {}

    static std::shared_ptr<drmaa2_list_s> list_of(const std::vector<Job> &among) {
        auto list = detail::own(drmaa2_list_create(DRMAA2_JOBLIST, nullptr), drmaa2_list_free);
        for (const Job &job : among) detail::check(drmaa2_list_add(list.get(), job.handle()));
        return list;
    }

    std::optional<std::size_t> position_of_ended(drmaa2_j_list list, Timeout timeout) const {
        drmaa2_j ended = drmaa2_jsession_wait_any_terminated(handle(), list, detail::c_timeout(timeout));
        if (!ended && !detail::in_time(drmaa2_lasterror())) return std::nullopt;
        long position = 0;
        while (ended && drmaa2_list_get(list, position) != ended) position++;
        return static_cast<std::size_t>(position);
    }

    std::shared_ptr<drmaa2_jsession_s> session_;
};

// A view of the whole scheduler.
class MonitoringSession {
public:
    // A name that is a contact picks the backend. Any other is only a label.
    explicit MonitoringSession(const std::string &name = "")
        : session_(detail::own(drmaa2_open_msession(detail::c_string_or_null(name)), drmaa2_msession_free)) {}

    // Everybody's jobs.
    std::vector<Job> jobs() const { return Job::all(session_, drmaa2_msession_get_all_jobs(handle(), nullptr)); }

    // The names of the queues, which on Slurm are partitions.
    std::vector<std::string> queues() const {
        auto list = detail::own(drmaa2_msession_get_all_queues(handle(), nullptr), drmaa2_list_free);
        std::vector<std::string> all;
        for (auto queue : detail::entries<drmaa2_queueinfo_s>(list.get())) all.push_back(detail::text(queue->name));
        return all;
    }

    std::vector<MachineInfo> machines() const {
        auto list = detail::own(drmaa2_msession_get_all_machines(handle(), nullptr), drmaa2_list_free);
        std::vector<MachineInfo> all;
        for (auto from : detail::entries<drmaa2_machineinfo_s>(list.get())) {
            auto load = from->load < 0 ? std::nullopt : std::optional<float>(from->load);
            all.push_back({detail::text(from->name), from->available == DRMAA2_TRUE, from->sockets, from->coresPerSocket,
                           from->threadsPerCore, from->physMemory, load, from->machineOS, from->machineArch});
        }
        return all;
    }

    drmaa2_msession handle() const noexcept { return session_.get(); }

private:
    std::shared_ptr<drmaa2_msession_s> session_;
};

}  // namespace drmaa2

#endif  // DRMAA2_HPP
