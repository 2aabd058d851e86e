//! The manual page and the shells' completions, both made from the command line's definition.

use std::io;
use std::process::ExitCode;

use clap::CommandFactory;
use clap_mangen::Man;

use crate::arguments::Arguments;
use crate::table;

type Section = fn(&Man, &mut dyn io::Write) -> io::Result<()>;

const ENDING: &str = r".SH OTHER NAMES
Started under one of these names, the command takes that program's arguments.
.TP
\fBdrmaa\-run\fR [\fB\-native=\fIOPTIONS\fR] [\fB\-stdout=\fIFILE\fR] [\fB\-stderr=\fIFILE\fR] \fICOMMAND\fR [\fIARG\fR...]
Run a job with this command's input, print its output and exit with its status.
.TP
\fBdrmaa\-run\-bulk\fR [\fB\-native=\fIOPTIONS\fR] \fISTART END STEP COMMAND\fR [\fIARG\fR...]
Run an array and wait for it. Output goes to .stdout.PID.INDEX and .stderr.PID.INDEX.
.TP
\fBdrmaa\-job\-ps\fR \fIID\fR
Print a job's DRMAA state.
.TP
.B mpitile
The same as \fBdrmaa tile\fR.
.TP
.B info\-dynamic\-slurm
A GLUE information provider.
.SH ENVIRONMENT
.TP
.B DRMAA_CONTACT
The default for \fB\-\-contact\fR.
.TP
.B DRMAA_LOG_LEVEL
TRACE, DEBUG, INFO, WARNING or ERROR. The log goes to stderr.
.TP
.B DRMAA_SPOOL_DIR
Where \fBrun\fR keeps a job's output until it is shown. The job's node must be able to reach it.
.TP
.B DRMAA_STATE_DIR
Where stored state lives. The default is ~/.local/state/drmaa.
.TP
.B NO_COLOR
Turns colour off.
.SH FILES
/etc/slurm_drmaa.conf, ~/.slurm_drmaa.conf and the file that \fBSLURM_DRMAA_CONF\fR names. Later files win.
.SH SEE ALSO
.BR sbatch (1)
";

pub fn completions(shell: clap_complete::Shell) -> ExitCode {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "drmaa", &mut script);
    table::print(String::from_utf8_lossy(&script));
    ExitCode::SUCCESS
}

/// One page, with a section for each subcommand.
pub fn page() -> ExitCode {
    let mut command = Arguments::command().disable_help_subcommand(true);
    command.build();
    let man =
        Man::new(command.clone()).title("DRMAA").source(concat!("libdrmaa ", env!("CARGO_PKG_VERSION")));
    let opening = [
        Man::render_title,
        Man::render_name_section,
        Man::render_synopsis_section,
        Man::render_options_section,
    ];
    let mut page: String = opening.into_iter().map(|section| rendered(&man, section)).collect();
    page += &format!(".SH OVERVIEW\n{}", after_help(&command));
    for subcommand in command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()) {
        page += &format!(".SH DRMAA {}\n", subcommand.get_name().to_uppercase());
        let hidden = |arg: clap::Arg| {
            let is_common = arg.is_global_set() || arg.get_id() == "help";
            arg.hide(is_common)
        };
        let man = Man::new(subcommand.clone().mut_args(hidden));
        // tile has a parser of its own, and gives its usage and options in the text below.
        let sections: &[Section] = match subcommand.get_name() {
            "tile" => &[Man::render_description_section],
            _ => {
                &[Man::render_synopsis_section, Man::render_description_section, Man::render_options_section]
            }
        };
        for &section in sections {
            let lines = rendered(&man, section);
            page.extend(
                lines.lines().flat_map(|line| [if line.starts_with(".SH") { ".PP" } else { line }, "\n"]),
            );
        }
        page += &after_help(subcommand);
    }
    table::print(page + ENDING);
    ExitCode::SUCCESS
}

fn rendered(man: &Man, section: Section) -> String {
    let mut text = Vec::new();
    section(man, &mut text).expect("writing to memory can't fail");
    String::from_utf8_lossy(&text).into()
}

/// The text below the options, line for line.
fn after_help(command: &clap::Command) -> String {
    let Some(text) = command.get_after_help() else { return String::new() };
    let text = text.to_string().replace('\\', r"\e").replace('-', r"\-").replace('\'', r"\(aq");
    format!(".PP\n.nf\n{text}\n.fi\n")
}
