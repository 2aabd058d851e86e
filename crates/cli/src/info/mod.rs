//! `drmaa info`.

mod json;
pub mod provider;
mod tables;

use std::process::ExitCode;

use drmaa_core::cluster::Cluster;
use drmaa_core::error::{ErrorKind, Result, quoted};
use drmaa_core::sys::host;
use drmaa_registry::Session;

use crate::glue::ldif::Entry;
use crate::glue::{Identity, Site, glue1, glue2};
use crate::table;

#[derive(clap::Args, Debug)]
#[command(after_help = "Examples:
  drmaa info
  drmaa info --partition gpu --json
  drmaa info --format glue2 --site EXAMPLE-SITE --vo atlasprd:atlas --vo cms")]
pub struct Args {
    /// What to print
    #[arg(long, value_enum, ignore_case = true, default_value_t = Format::Table)]
    format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Only these partitions and their nodes; may be repeated
    #[arg(short, long, value_name = "NAME")]
    partition: Vec<String>,
    /// Leave the nodes out of the table
    #[arg(short, long)]
    summary: bool,
    /// The site's name [default: the cluster's]
    #[arg(long, value_name = "NAME", value_parser = name, help_heading = "GLUE")]
    site: Option<String>,
    /// The host name in ids [default: this machine's]
    #[arg(long, value_name = "NAME", value_parser = name, help_heading = "GLUE")]
    host: Option<String>,
    /// Publish the users of this Unix group as a VO; may be repeated [default: each group in accounting]
    #[arg(long, value_name = "GROUP[:VO]", value_parser = group_and_vo, help_heading = "GLUE")]
    vo: Vec<(String, String)>,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug)]
enum Format {
    /// Partitions and nodes, with usage bars
    Table,
    /// One JSON object
    Json,
    /// A complete GLUE 1.3 tree, as LDIF
    Glue1,
    /// A complete GLUE 2.0 tree, as LDIF
    Glue2,
}

fn name(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("a name can't be empty") } else { Ok(text.into()) }
}

fn group_and_vo(text: &str) -> Result<(String, String), &'static str> {
    let (group, vo) = text.split_once(':').unwrap_or((text, text));
    Ok((name(group)?, name(vo)?))
}

impl Args {
    /// Whether a failure is to be printed as JSON too.
    pub fn wants_json(&self) -> bool {
        self.json || matches!(self.format, Format::Json)
    }
}

pub fn run(session: &Session, args: &Args) -> Result<ExitCode> {
    let mut cluster = session.backend().cluster()?;
    if !args.partition.is_empty() {
        narrow(&mut cluster, &args.partition)?;
    }
    table::print(match if args.json { Format::Json } else { args.format } {
        Format::Table => tables::show(&cluster, !args.summary),
        Format::Json => format!("{}\n", json::describe(&cluster)),
        Format::Glue1 => glue(session, &cluster, args, glue1::tree)?,
        Format::Glue2 => glue(session, &cluster, args, glue2::tree)?,
    });
    Ok(ExitCode::SUCCESS)
}

/// Keeps these queues, with their machines and jobs.
fn narrow(cluster: &mut Cluster, queues: &[String]) -> Result<()> {
    if let Some(unknown) = queues.iter().find(|name| cluster.queue(name).is_none()) {
        let known: Vec<_> = cluster.queues.iter().map(|queue| queue.name.as_str()).collect();
        let why = format!("there is no partition {}; there are: {}", quoted(unknown), known.join(", "));
        return Err(ErrorKind::InvalidArgument.because(why));
    }
    let has_any = |names: &[String]| names.iter().any(|name| queues.contains(name));
    cluster.queues.retain(|queue| queues.contains(&queue.name));
    cluster.machines.retain(|machine| has_any(&machine.queues));
    cluster.jobs.retain(|jobs| has_any(&jobs.request.queues));
    Ok(())
}

fn glue(
    session: &Session,
    cluster: &Cluster,
    args: &Args,
    tree: fn(&Site, &Identity) -> Vec<Entry>,
) -> Result<String> {
    let identity = Identity {
        site: args.site.clone().unwrap_or_else(|| cluster.name.clone()),
        host: args.host.clone().unwrap_or_else(host::hostname),
        product: session.backend().about().system.to_lowercase(),
        vos: args.vo.iter().map(|(_, vo)| vo.clone()).collect(),
    };
    let site = Site::of_backend(session.backend(), cluster, &args.vo.iter().cloned().collect())?;
    Ok(tree(&site, &identity).iter().map(Entry::to_string).collect())
}
