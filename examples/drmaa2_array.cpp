// Runs an array of four tasks, and prints how each one ended. CMakeLists.txt builds it.
#include <drmaa2.hpp>
#include <iostream>

int main() {
    drmaa2::JobTemplate request("sh", {"-c", "hostname; exit $((" DRMAA2_INDEX " % 2))"});
    request.output_path = "task-" DRMAA2_INDEX ".out";
    request.time_limit = std::chrono::minutes(5);
    for (const auto &task : drmaa2::JobSession().run_bulk_jobs(request, 1, 4).jobs())
        std::cout << task.id() << ": exit status " << task.wait().exit_status.value_or(-1) << '\n';
}
