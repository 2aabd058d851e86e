import java.util.*;
import org.ggf.drmaa.*;

/** Uses each of drmaa.jar's 16 native methods, and prints what came of it. */
public class Jobs {
    interface Call {
        void run() throws Exception;
    }

    static void refused(String what, Call call) {
        try {
            call.run();
            show(what, "accepted");
        } catch (Exception exception) {
            show(what, exception.getClass().getSimpleName(), !exception.getMessage().isEmpty());
        }
    }

    static void show(String what, Object... facts) {
        System.out.println(what + ": " + Arrays.toString(facts));
    }

    static JobTemplate script(Session session, String... args) throws DrmaaException {
        JobTemplate template = session.createJobTemplate();
        template.setRemoteCommand("/bin/sh");
        template.setArgs(Arrays.asList(args));
        return template;
    }

    public static void main(String[] ignored) throws Exception {
        Session session = SessionFactory.getFactory().getSession();
        refused("before init", () -> session.createJobTemplate());
        refused("bad contact", () -> session.init("pbs"));
        session.init(null);
        refused("second init", () -> session.init(""));
        show("contact", session.getContact(), !session.getDrmSystem().isEmpty());

        String word = "caf\u00e9 \ud83d\ude00 it's";
        JobTemplate template = script(session, "-c", "echo \"$0 $PLACE\"; exit 3", word);
        show("unset", template.getJobName(), template.getEmail(), template.getJobSubmissionState());
        template.setJobEnvironment(Map.of("PLACE", "here"));
        template.setOutputPath(":" + JobTemplate.WORKING_DIRECTORY + "/out");
        template.setJobName("x".repeat(3000));
        show("set", template.getArgs().get(2).equals(word), template.getJobName().length());
        template.setJobName("java");
        show("names", template.getAttributeNames().containsAll(List.of("drmaa_wd", "drmaa_v_argv")));
        String job = session.runJob(template);
        JobInfo info = session.wait(job, Session.TIMEOUT_WAIT_FOREVER);
        show("exit", info.getJobId().equals(job), info.getExitStatus(), info.hasSignaled());
        show("usage", info.getResourceUsage().containsKey("submission_time"));
        refused("second wait", () -> session.wait(job, Session.TIMEOUT_NO_WAIT));

        template.setJobSubmissionState(JobTemplate.HOLD_STATE);
        String held = session.runJob(template);
        show("held", session.getJobProgramStatus(held) == Session.USER_ON_HOLD);
        refused("timeout", () -> session.wait(held, Session.TIMEOUT_NO_WAIT));
        refused("wrong state", () -> session.control(held, Session.RESUME));
        session.control(held, Session.TERMINATE);
        info = session.wait(Session.JOB_IDS_SESSION_ANY, Session.TIMEOUT_WAIT_FOREVER);
        show("cancelled", info.getJobId().equals(held), info.wasAborted(), info.hasExited());
        refused("null", () -> template.setJobName(null));
        session.deleteJobTemplate(template);
        refused("deleted", () -> session.runJob(template));

        JobTemplate killed = script(session, "-c", "kill -USR1 $$");
        List<String> tasks = session.runBulkJobs(killed, 1, 5, 2);
        session.synchronize(tasks, Session.TIMEOUT_WAIT_FOREVER, false);
        show("bulk", tasks.size(), session.wait(tasks.get(2), Session.TIMEOUT_NO_WAIT).getTerminatingSignal());
        session.exit();
        refused("after exit", () -> session.exit());
    }
}
