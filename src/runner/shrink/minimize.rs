//! Cuts a failing plan down: first to the fewest rules, then to the fewest firings.

use std::collections::HashSet;
use std::ops::Range;

use crate::rules::plan::{Draft, Hit};

/// How many different single firings are tried on their own.
const MAX_SINGLES: usize = 8;

pub trait Oracle {
    type Stop;

    /// What the candidate fired on, if it fails.
    async fn fails(&mut self, candidate: &Draft) -> Result<Option<Vec<Hit>>, Self::Stop>;
}

struct Shrinker<'a, O> {
    oracle: &'a mut O,
    tried: HashSet<String>,
}

/// The last candidate that the oracle saw fail is the result.
pub async fn shrink<O: Oracle>(draft: Draft, hits: Vec<Hit>, oracle: &mut O) -> Result<(), O::Stop> {
    let mut shrinker = Shrinker { oracle, tried: HashSet::from([identity(&draft)]) };
    let (draft, hits) = shrinker.fewest_rules(draft, hits).await?;
    shrinker.fewest_firings(&draft, hits).await
}

fn identity(draft: &Draft) -> String {
    draft.text().lines().filter(|line| !line.starts_with("  #")).collect()
}

/// The parts to leave out of a list that shrinks meanwhile: halves, then quarters, and so on down to single items.
pub struct Cuts {
    size: usize,
    at: usize,
}

impl Cuts {
    pub fn new(length: usize) -> Self {
        Self { size: length.div_ceil(2), at: 0 }
    }

    pub fn next(&mut self, length: usize) -> Option<Range<usize>> {
        if self.at >= length || self.size >= length {
            *self = Self::new(Some(self.size.min(length)).filter(|size| *size > 1)?);
        }
        self.at += self.size;
        Some(self.at - self.size..self.at.min(length))
    }

    /// What followed the cut has moved into its place.
    pub fn worked(&mut self) {
        self.at -= self.size;
    }
}

impl<O: Oracle> Shrinker<'_, O> {
    async fn fails(&mut self, candidate: &Draft) -> Result<Option<Vec<Hit>>, O::Stop> {
        let is_worth_a_run = self.tried.insert(identity(candidate)) && candidate.plan().is_ok();
        if is_worth_a_run { self.oracle.fails(candidate).await } else { Ok(None) }
    }

    /// Chance stays in for now: leaving one rule out shifts the calls that the others see.
    async fn fewest_rules(&mut self, mut draft: Draft, mut hits: Vec<Hit>) -> Result<(Draft, Vec<Hit>), O::Stop> {
        let fired = draft.without_unfired(&hits);
        if let Some(new) = self.fails(&fired).await? {
            (draft, hits) = (fired, new);
        }
        let mut cuts = Cuts::new(draft.rules.len());
        while let Some(cut) = cuts.next(draft.rules.len()) {
            let candidate =
                draft.keeping(|rule| draft.rules[cut.clone()].iter().all(|left_out| left_out.rule.name != rule.name));
            if let Some(new) = self.fails(&candidate).await? {
                (draft, hits) = (candidate, new);
                cuts.worked();
            }
        }
        Ok((draft, hits))
    }

    async fn fails_on(&mut self, draft: &Draft, hits: &[Hit]) -> Result<bool, O::Stop> {
        Ok(self.fails(&draft.without_unfired(hits).pinned(hits, |_| true)).await?.is_some())
    }

    async fn fewest_firings(&mut self, draft: &Draft, mut hits: Vec<Hit>) -> Result<(), O::Stop> {
        // The first call of some kind is the usual answer, and the steadiest.
        let mut kinds = HashSet::new();
        let singles: Vec<&Hit> =
            hits.iter().filter(|hit| kinds.insert((&hit.rule, hit.call.kind()))).take(MAX_SINGLES).collect();
        for hit in singles {
            if self.fails_on(draft, &[Hit { number_of_kind: hit.number_of_kind.map(|_| 1), ..hit.clone() }]).await? {
                return Ok(());
            }
        }
        let is_as_written = identity(&draft.clone().pinned(&hits, |_| true)) == identity(draft);
        if !is_as_written && hits.len() > 1 && !self.fails_on(draft, &hits).await? {
            return Ok(());
        }
        if hits.len() == 1 {
            return self.fails_on(draft, &hits).await.map(drop);
        }
        let mut cuts = Cuts::new(hits.len());
        while let Some(cut) = cuts.next(hits.len()) {
            for candidate in [false, true].map(|moved_up| without(&hits, cut.clone(), moved_up)) {
                if self.fails_on(draft, &candidate).await? {
                    hits = candidate;
                    cuts.worked();
                    break;
                }
            }
        }
        Ok(())
    }
}

/// A call that was hit is often made again. Without the hit there is no second try, and later calls move up by one.
fn without(hits: &[Hit], cut: Range<usize>, moved_up: bool) -> Vec<Hit> {
    let gone = if moved_up { &hits[cut.clone()] } else { &[] };
    let earlier = |number: u64, is_alike: &dyn Fn(&&Hit) -> bool| {
        number.saturating_sub(gone.iter().filter(is_alike).count() as u64).max(1)
    };
    let later = hits[cut.end..].iter().map(|hit| Hit {
        number: earlier(hit.number, &|other| other.rule == hit.rule),
        number_of_kind: hit.number_of_kind.map(|number| earlier(number, &|other| other.call.kind() == hit.call.kind())),
        ..hit.clone()
    });
    hits[..cut.start].iter().cloned().chain(later).collect()
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::lab::LabSpec;
    use crate::rules::document::Source;
    use crate::rules::model::{Call, Object, Verb};
    use crate::rules::plan::Rule;

    /// A client that makes twenty writes, and repeats each until it gets through.
    struct Writer {
        /// It breaks if each of these rules hits its write.
        weakness: Vec<(&'static str, u64)>,
        smallest: Option<Draft>,
    }

    impl Oracle for Writer {
        type Stop = ();

        async fn fails(&mut self, candidate: &Draft) -> Result<Option<Vec<Hit>>, ()> {
            let plan = candidate.plan().unwrap();
            let mut hits = Vec::new();
            let mut hurt = Vec::new();
            let mut write = 1;
            let object = Object { group: Some("".into()), resource: Some("pods".into()), ..Object::default() };
            for number in 1.. {
                // With chance, rule N fires on every call whose number ends in N, until its count is spent.
                let fires = |rule: &&Rule| match rule.when.probability {
                    Some(_) => rule.name == format!("r{}", number % 10) && number % 10 % 3 == 0,
                    None => rule.when.nth.contains(&number),
                };
                match plan.rules.iter().find(fires) {
                    Some(rule) => {
                        hurt.push((rule.name.clone(), write));
                        let call = Call { verb: Some(Verb::Create), object: object.clone(), ..Call::default() };
                        hits.push(Hit {
                            rule: rule.name.clone(),
                            number,
                            number_of_kind: Some(number),
                            call,
                            ..Hit::default()
                        });
                    }
                    None if write == 20 => break,
                    None => write += 1,
                }
            }
            let breaks = self.weakness.iter().all(|(rule, write)| hurt.contains(&(rule.to_string(), *write)));
            self.smallest = breaks.then(|| candidate.clone()).or(self.smallest.take());
            Ok(breaks.then_some(hits))
        }
    }

    fn shrunk(weakness: &[(&'static str, u64)]) -> Vec<(String, Vec<u64>)> {
        let rule =
            |number| format!("- {{name: r{number}, match: {{link: kube}}, when: {{probability: 0.1}}, fault: hang}}\n");
        let text = format!("apiVersion: kubefault/v1\nkind: Plan\nrules:\n{}", (0..10).map(rule).collect::<String>());
        let source = Source::from_bytes("test", text.as_bytes()).unwrap();
        let (_, draft) = Draft::read(&source, &LabSpec::plain(None, None).deployment()).unwrap();
        let mut writer = Writer { weakness: weakness.into(), smallest: None };
        let hits = writer.fails(&draft).now_or_never().unwrap().unwrap().expect("the whole plan fails");
        shrink(draft, hits, &mut writer).now_or_never().unwrap().unwrap();
        writer.smallest.unwrap().plan().unwrap().rules.into_iter().map(|rule| (rule.name, rule.when.nth)).collect()
    }

    #[test]
    fn one_firing_is_found_although_each_cut_shifts_its_number() {
        assert_eq!(shrunk(&[("r3", 3)]), [("r3".into(), vec![3])]);
        assert_eq!(shrunk(&[("r6", 11)]), [("r6".into(), vec![11])]);
    }

    #[test]
    fn two_firings_that_need_each_other_both_stay() {
        assert_eq!(shrunk(&[("r3", 3), ("r9", 13)]), [("r3".into(), vec![3]), ("r9".into(), vec![14])]);
    }
}
