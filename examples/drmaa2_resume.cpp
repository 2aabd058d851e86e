// Submits in one run and collects in another, through a stored session.
//
//     c++ -std=c++17 drmaa2_resume.cpp -o resume -ldrmaa2
//     ./resume sleep 60     # submits, and leaves
//     ./resume              # waits for all that was submitted, and tells how it ended
#include <drmaa2.hpp>

#include <iostream>

int main(int argc, char **argv) try {
    auto session = drmaa2::JobSession::open_or_create("resume");
    if (argc > 1) {
        drmaa2::Job job = session.run_job(drmaa2::JobTemplate(argv[1], {argv + 2, argv + argc}));
        std::cout << "submitted " << job.id() << '\n';
    } else {
        session.for_each_terminated(session.jobs(), [](const drmaa2::Job &job) {
            std::cout << job.id() << ": " << job.info().annotation << '\n';
            job.reap();
        });
    }
    session.close();
} catch (const drmaa2::Error &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
