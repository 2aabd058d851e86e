//! Finds the queue and VO of each static entry, and gives its current figures.

use std::collections::HashMap;

use drmaa_core::cluster::Queue;
use drmaa_core::error::quoted;

use crate::glue::ldif::Entry;
use crate::glue::share::{ServingState, Share};
use crate::glue::{Site, glue1, glue2};

pub struct Overlay<'a> {
    pub site: &'a Site<'a>,
    /// The service in front of the cluster takes no jobs.
    pub is_draining: bool,
    pub warn: &'a dyn Fn(String),
}

impl Overlay<'_> {
    /// Each CE, followed by its views.
    pub fn glue1(&self, entries: &[Entry]) -> Vec<Entry> {
        // This schema's ids ignore letter case.
        let mut views = HashMap::<_, Vec<_>>::new();
        for view in entries.iter().filter(|entry| entry.is_named_by("GlueVOViewLocalID")) {
            let keys = view.values("GlueChunkKey").filter_map(|key| key.split_once('='));
            let mut ces = keys.filter(|(name, _)| name.trim().eq_ignore_ascii_case("GlueCEUniqueID"));
            views.entry(ces.next().map(|(_, id)| id.trim().to_lowercase())).or_default().push(view);
        }
        let mut updates = Vec::new();
        for ce in entries.iter().filter(|entry| entry.is_named_by("GlueCEUniqueID")) {
            let queue = self.queue(ce, "GlueCEName");
            updates.push(glue1::computing_element(ce.update(), self.site, &self.share(queue, &[])));
            let id = ce.value("GlueCEUniqueID").unwrap_or_default().to_lowercase();
            for view in views.remove(&Some(id)).unwrap_or_default() {
                // A view of a VO that accounting doesn't know is the same as its CE.
                let vo = view.value("GlueVOViewLocalID");
                let vo = vo.filter(|vo| queue.is_some_and(|queue| self.site.has_policy(queue, vo)));
                updates.push(glue1::figures(view.update(), &self.share(queue, vo.as_slice())));
            }
        }
        for view in views.into_values().flatten() {
            (self.warn)(format!("{} is left out: its GlueChunkKey names no CE", quoted(view.dn())));
        }
        updates
    }

    /// The managers, then the shares.
    pub fn glue2(&self, entries: &[Entry], accelerators: bool) -> Vec<Entry> {
        let mut vos = HashMap::<_, Vec<_>>::new();
        for policy in entries {
            for share in policy.values("GLUE2MappingPolicyShareForeignKey") {
                vos.entry(share).or_default().extend(policy.values("GLUE2PolicyUserDomainForeignKey"));
            }
        }
        // The same folder may describe a storage service, whose managers and shares are not ours.
        let named_by = |attribute| {
            let is_storage = |class: &str| class.to_lowercase().starts_with("glue2storage");
            let entries = entries.iter().filter(move |entry| entry.is_named_by(attribute));
            entries.filter(move |entry| !entry.values("objectClass").any(is_storage))
        };
        let managers = named_by("GLUE2ManagerID")
            .filter(|entry| entry.value("GLUE2ManagerID").is_some())
            .map(|entry| entry.update().with_all("GLUE2ManagerProductVersion", &self.site.cluster.version));
        let shares = named_by("GLUE2ShareID").map(|entry| {
            let vos = entry.value("GLUE2ShareID").and_then(|id| vos.get(id)).map_or(&[][..], Vec::as_slice);
            let share = self.share(self.queue(entry, "GLUE2ComputingShareMappingQueue"), vos);
            let gpus = |count| accelerators.then(|| format!("GPU:{count}"));
            glue2::figures(entry.update(), &share)
                .with_all("GLUE2ComputingShareFreeAcceleratorSlots", gpus(share.gpus.free))
                .with_all("GLUE2ComputingShareUsedAcceleratorSlots", gpus(share.gpus.used))
        });
        managers.chain(shares).map(|entry| entry.with("GLUE2EntityCreationTime", &self.site.time)).collect()
    }

    fn queue(&self, entry: &Entry, attribute: &str) -> Option<&Queue> {
        let name = entry.value(attribute).unwrap_or_default();
        let queue = self.site.cluster.queue(name);
        if queue.is_none() {
            let (dn, name) = (quoted(entry.dn()), quoted(name));
            (self.warn)(format!("{dn} is published as closed: its {attribute}, {name}, is no partition"));
        }
        queue
    }

    fn share(&self, queue: Option<&Queue>, vos: &[&str]) -> Share {
        let Some(share) = queue.map(|queue| self.site.share(queue, vos)) else { return Share::default() };
        if self.is_draining { Share { state: ServingState::Draining, ..share } } else { share }
    }
}
