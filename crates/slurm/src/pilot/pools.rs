//! The pools that the configuration describes.

use std::collections::BTreeSet;

use drmaa_core::config::Config;
use drmaa_core::config::syntax::Pair;
use drmaa_core::error::{Result, quoted};
use drmaa_core::job::ResourceRequest;
use drmaa_core::job::options::Options;
use drmaa_pool::features::FeatureSets;
use drmaa_pool::request::{capabilities, is_among, on_one_machine};

/// They concern one job, or would make a pilot something other than one task with known limits on this cluster.
const NOT_FOR_PILOTS: &str = "begin chdir clusters deadline dependency error export export-file get-user-env hold input \
    job-name no-requeue ntasks ntasks-per-node open-mode output requeue signal time-min";

#[derive(Clone, Debug)]
pub struct Pool {
    pub name: String,
    /// For each pilot's allocation.
    pub options: Options,
    pub request: ResourceRequest,
    pub constraint: FeatureSets,
    pub max_pilots: u32,
    pub idle_seconds: u32,
    pub patience_seconds: u32,
    pub tags: BTreeSet<String>,
    pub probe: Option<String>,
}

impl Pool {
    pub fn with_defaults(name: &str) -> Self {
        Self {
            name: name.into(),
            options: Options::default(),
            request: ResourceRequest::default(),
            constraint: FeatureSets::default(),
            max_pilots: 4,
            idle_seconds: 30,
            // Slurm's own default for a silent node.
            patience_seconds: 300,
            tags: BTreeSet::new(),
            probe: None,
        }
    }

    /// The default pool for jobs with these options, which say where and on whose account they run.
    pub fn default_for(options: Options) -> Self {
        let named =
            options.iter().filter(|(name, _)| *name != "partition").filter_map(|(_, value)| value?.to_str());
        let name = ["default"].into_iter().chain(named).collect::<Vec<_>>().join("/");
        Self { options, ..Self::with_defaults(&name) }
    }

    /// The configured pools, the least special first.
    pub fn all(config: &Config) -> Result<Vec<Self>> {
        let mut pools: Vec<_> = config.pilot_pools.values().map(Self::read).collect::<Result<_>>()?;
        pools.sort_by_key(|pool| {
            (on_one_machine(&pool.request).gpus, !pool.constraint.is_empty(), pool.tags.len())
        });
        Ok(pools)
    }

    pub fn read(entry: &Pair) -> Result<Self> {
        let mut pool = Self::with_defaults(&entry.key);
        let Ok(pairs) = entry.pairs() else { return pool.set_options(entry).map(|()| pool) };
        for pair in pairs {
            match pair.key.to_ascii_lowercase().as_str() {
                "options" => pool.set_options(pair)?,
                "max_pilots" => pool.max_pilots = pair.number(1)?,
                "idle_time" => pool.idle_seconds = pair.number(0)?,
                "lost_after" => pool.patience_seconds = pair.number(2)?,
                "probe" => pool.probe = Some(pair.text()?.into()),
                "capabilities" => pool.tags = capabilities(pair.text()?).collect(),
                _ => {
                    let keys = "options, max_pilots, idle_time, lost_after, capabilities and probe";
                    return Err(pair
                        .place
                        .error(format!("a pool has no key {}; it has {keys}", quoted(&pair.key))));
                }
            }
        }
        Ok(pool)
    }

    fn set_options(&mut self, pair: &Pair) -> Result<()> {
        let placed = |error| pair.place.error(error);
        self.options = Options::parse(pair.text()?).map_err(placed)?;
        self.request = ResourceRequest::default().with(&self.options).map_err(placed)?;
        self.constraint =
            self.options.read("constraint", FeatureSets::parse).map_err(placed)?.unwrap_or_default();
        if let Some((name, _)) = self.options.iter().find(|(name, _)| is_among(name, NOT_FOR_PILOTS)) {
            let hint = if name.starts_with("ntasks") { "; --cpus-per-task gives its CPUs" } else { "" };
            return Err(pair
                .place
                .error(format!("--{name} can't be used for a pilot or its dispatcher{hint}")));
        }
        if self.request.min_nodes() > 1 {
            return Err(pair.place.error("a pilot has one node; max_pilots says how many there may be"));
        }
        self.options.remove("nodes");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pools(text: &str) -> Result<Vec<Pool>> {
        let mut config = Config::default();
        config.read(format!("pilot_pools: {{{text}}}").as_bytes(), "f")?;
        Pool::all(&config)
    }

    #[test]
    fn plain_pools_come_first() {
        let read = pools("a: '--gres=gpu:2', b: {Capabilities: 'x, y', max_pilots: 9}, c: {}").unwrap();
        let summary: Vec<_> =
            read.iter().map(|pool| (&pool.name[..], pool.tags.len(), pool.max_pilots)).collect();
        assert_eq!(summary, [("c", 0, 4), ("b", 2, 9), ("a", 0, 4)]);
    }

    #[test]
    fn mistakes_name_their_place_and_cause() {
        for (text, cause) in [
            ("a: {max_pilot: 1}", "no key \"max_pilot\""),
            ("a: {max_pilots: 0}", "from 1"),
            ("a: '-n 4'", "--cpus-per-task"),
            ("a: '-N 2'", "one node"),
            ("a: '--mem=lots'", "--mem"),
            ("a: {options: '-C a&'}", "--constraint"),
        ] {
            let message = pools(text).unwrap_err().message;
            assert!(message.starts_with("f:1:") && message.contains(cause), "{message}");
        }
    }
}
