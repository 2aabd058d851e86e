//! Generic resources, such as GPUs, and Slurm's lists of them.

use serde::{Deserialize, Serialize};

use crate::job::options::values::number;

/// The longest list.
pub const MAX_ITEMS: usize = 256;

/// What a machine has of one resource.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gres {
    pub name: String,
    /// The type, such as `a100`.
    pub model: Option<String>,
    pub count: u64,
    pub used: u64,
}

/// An amount of a resource. With no model, any will do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GresRequest {
    pub name: String,
    pub model: Option<String>,
    pub count: u64,
}

impl Gres {
    /// From a machine's lists of what it has and what is in use.
    pub fn parse(configured: &str, used: &str) -> Option<Vec<Self>> {
        let mut all: Vec<Self> = GresRequest::parse(configured)?
            .into_iter()
            .map(|GresRequest { name, model, count }| Self { name, model, count, used: 0 })
            .collect();
        for mut amount in GresRequest::parse(used)? {
            for gres in &mut all {
                if amount.is_met_by(gres) {
                    let taken = amount.count.min(gres.count - gres.used);
                    gres.used += taken;
                    amount.count -= taken;
                }
            }
        }
        Some(all)
    }
}

impl GresRequest {
    /// Reads a list such as `gpu:a100:4(S:0,1),gpu:t4,scratch:2G`. `None` if it is malformed or too long.
    pub fn parse(list: &str) -> Option<Vec<Self>> {
        // Parentheses hold sockets, device numbers or `(null)`.
        let bare: String = list.split('(').map(|part| part.rsplit(')').next().unwrap_or(part)).collect();
        let items = bare.split(',').filter(|item| !["", "none", "N/A"].contains(item));
        (items.clone().count() <= MAX_ITEMS).then(|| items.map(Self::parse_item).collect())?
    }

    fn parse_item(item: &str) -> Option<Self> {
        let item = item.strip_prefix("gres/").or(item.strip_prefix("gres:")).unwrap_or(item);
        let mut words: Vec<_> =
            item.split([':', '=']).filter(|word| !["", "no_consume"].contains(word)).collect();
        let count = words.get(1..)?.last().and_then(|word| amount(word));
        words.truncate(words.len() - usize::from(count.is_some()));
        let (name, model) = match words[..] {
            [name] => (name, None),
            [name, model] => (name, Some(model.into())),
            _ => return None,
        };
        Some(Self { name: name.into(), model, count: count.unwrap_or(1) })
    }

    pub fn is_met_by(&self, gres: &Gres) -> bool {
        self.name == gres.name && (self.model.is_none() || self.model == gres.model)
    }
}

/// A count with an optional binary unit, up to 2^50 so that sums have room.
fn amount(text: &str) -> Option<u64> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let unit = text[digits.len()..].to_ascii_uppercase();
    let power = ["", "K", "M", "G", "T", "P"].iter().position(|known| *known == unit)?;
    Some(number::<u64>(digits)?.saturating_mul(1 << (10 * power)).min(1 << 50))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(configured: &str, used: &str) -> String {
        let show = |g: Gres| format!("{}/{}={}/{}", g.name, g.model.unwrap_or_default(), g.used, g.count);
        Gres::parse(configured, used).unwrap().into_iter().map(show).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn lists() {
        assert_eq!(shown("(null)", "gpu:0"), "");
        assert_eq!(shown("gpu:2", "gpu:(null):1(IDX:0)"), "gpu/=1/2");
        assert_eq!(
            shown("gpu:a100:4(S:0-1),gpu:t4:2(S:0,1)", "gpu:a100:3(IDX:0,2-3),gpu:t4:0(IDX:N/A)"),
            "gpu/a100=3/4 gpu/t4=0/2"
        );
        assert_eq!(shown("gpu:a:1,gpu:b:2", "gpu:2"), "gpu/a=1/1 gpu/b=1/2");
        assert_eq!(shown("gpu:1g.5gb,disk:no_consume:2K,mps", ""), "gpu/1g.5gb=0/1 disk/=0/2048 mps/=0/1");
        assert_eq!(shown("gres:gpu:2080:1,gres/gpu=3", ""), "gpu/2080=0/1 gpu/=0/3");
        assert_eq!([":", "a:b:c:1", "gpu:a:many"].map(GresRequest::parse), [None, None, None]);
    }
}
