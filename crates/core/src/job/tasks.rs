//! Sets of array indices in Slurm's notation, such as `1-2,4,7-99:3`.

use super::options::values;

/// Runs of (first, last, step), in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tasks(Vec<(u32, u32, u32)>);

impl Tasks {
    /// Brackets and a `%` limit are allowed and passed over.
    pub fn parse(text: &str) -> Option<Self> {
        let list = text.trim_start_matches('[').split([']', '%']).next()?;
        let run = |run| values::range(run).filter(|(.., step)| *step > 0);
        let mut runs: Vec<_> = list.split(',').map(run).collect::<Option<_>>()?;
        runs.sort_unstable();
        Some(Self(runs))
    }

    pub fn contains(&self, task: u32) -> bool {
        let started = &self.0[..self.0.partition_point(|(first, ..)| *first <= task)];
        started
            .last()
            .is_some_and(|(first, last, step)| task <= *last && (task - first).is_multiple_of(*step))
    }

    pub fn single(&self) -> Option<u32> {
        if let [(first, last, _)] = self.0[..] { (first == last).then_some(first) } else { None }
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.0.iter().flat_map(|&(first, last, step)| (first..=last).step_by(step as usize))
    }
}

/// Rising indices as runs. Of Slurm's commands, only `sbatch` takes steps.
pub fn runs(mut indices: &[u32], with_steps: bool) -> Vec<String> {
    let mut runs = Vec::new();
    while let [first, rest @ ..] = indices {
        let step = rest.first().filter(|_| with_steps).map_or(1, |second| second - first);
        let length = 1 + indices.windows(2).take_while(|pair| pair[1] - pair[0] == step).count();
        let last = indices[length - 1];
        let (run, length) = match (length, step) {
            (2.., 1) => (format!("{first}-{last}"), length),
            (3.., _) => (format!("{first}-{last}:{step}"), length),
            _ => (first.to_string(), 1),
        };
        runs.push(run);
        indices = &indices[length..];
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notation() {
        assert_eq!(runs(&[1, 2, 4, 7, 10, 20], true), ["1-2", "4-10:3", "20"]);
        assert_eq!(runs(&[1, 2, 4, 7], false), ["1-2", "4", "7"]);
        assert_eq!(Tasks::parse("[2-4%1]").unwrap().iter().collect::<Vec<_>>(), [2, 3, 4]);
        assert_eq!(["N/A", "", "1-3,...", "1-9:0"].map(Tasks::parse), [const { None }; 4]);
    }

    #[test]
    fn any_set_reads_back() {
        let mut random = fastrand::Rng::with_seed(2);
        for round in 0..300 {
            let indices: Vec<u32> =
                (0..60).filter(|index| *index == 30 || random.u8(..4) < round as u8 % 4).collect();
            let tasks = Tasks::parse(&runs(&indices, random.bool()).join(",")).unwrap();
            assert_eq!((0..70).filter(|index| tasks.contains(*index)).collect::<Vec<_>>(), indices);
        }
    }
}
