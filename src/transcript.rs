//! What Python has answered about one function. Later evaluations are answered from here, so a side effect seldom
//! happens twice, a compiled kernel keeps the values that it was made with, and a capture needs no Python.
//!
//! An answer holds only until something has an effect on Python's objects. So the answers lie in *epochs*, and an effect
//! leads from one to the next. An evaluation that strays from an earlier one's effects is run again from the start.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest, Sha256};
use wavetile_lang::host::{Answer, Host, Question, Term};

use crate::Result;

/// Each question with its answer, and the epoch that comes after it.
type Epoch = HashMap<Question, (Arc<Answer>, usize)>;

/// Puts a question to Python.
pub type Python = Arc<dyn Fn(&Question) -> Result<Answer> + Send + Sync + std::panic::RefUnwindSafe>;

/// Python's answers so far.
#[derive(Debug, Default)]
pub struct Transcript {
    epochs: Mutex<Vec<Epoch>>,
    /// Held by an evaluation from its first effect on, since the objects are in one state at a time.
    turn: Mutex<()>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

impl Serialize for Transcript {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(locked(&self.epochs).iter().map(|epoch| {
            let rows =
                epoch.iter().map(|(question, (answer, next))| (answer.number, (question, &**answer, next)));
            Vec::from_iter(BTreeMap::from_iter(rows).into_values())
        }))
    }
}

impl<'de> Deserialize<'de> for Transcript {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Transcript, D::Error> {
        let epoch = |rows: Vec<(Question, Answer, usize)>| {
            rows.into_iter().map(|(question, answer, next)| (question, (Arc::new(answer), next))).collect()
        };
        let epochs = Vec::deserialize(deserializer)?.into_iter().map(epoch).collect();
        Ok(Transcript { epochs: Mutex::new(epochs), turn: Mutex::default() })
    }
}

/// A function that Python has defined.
#[derive(Clone, Serialize, Deserialize)]
pub struct Hosted {
    /// See [`Host::entry`].
    pub entry: [Term; 2],
    /// What has been said of it.
    pub answers: Arc<Transcript>,
    /// A capture has none.
    #[serde(skip)]
    pub python: Option<Python>,
}

impl fmt::Debug for Hosted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.entry.fmt(f)
    }
}

impl Hosted {
    /// Runs an evaluation, and if it strays runs it again.
    pub fn evaluate<T>(&self, work: impl Fn(&Evaluation) -> T) -> T {
        let first = Evaluation::new(self, true);
        let result = work(&first);
        if !first.has_strayed.get() {
            return result;
        }
        drop(first);
        work(&Evaluation::new(self, false))
    }
}

/// The host of one evaluation.
pub struct Evaluation<'h> {
    hosted: &'h Hosted,
    /// Whether an effect that is in the transcript is taken from there.
    replays: bool,
    epoch: Cell<usize>,
    has_strayed: Cell<bool>,
    turn: RefCell<Option<MutexGuard<'h, ()>>>,
    /// The answers that it has had, by their numbers.
    heard: RefCell<BTreeMap<u32, (Question, Arc<Answer>)>>,
}

impl<'h> Evaluation<'h> {
    fn new(hosted: &'h Hosted, replays: bool) -> Evaluation<'h> {
        let (epoch, has_strayed, turn, heard) = Default::default();
        Evaluation { hosted, replays, epoch, has_strayed, turn, heard }
    }

    /// The numbers of the answers that it rests on.
    pub fn numbers(&self) -> Vec<u32> {
        self.heard.borrow().keys().copied().collect()
    }

    /// A hash of what it has heard, which is the same in any process where Python says the same.
    pub fn digest(&self) -> String {
        let heard = self.heard.borrow();
        let lines = heard.values().map(|(Question(operation, operands), answer)| {
            format!("{operation}{} {}", without_handles(operands), without_handles([&answer.value]))
        });
        let lines = BTreeSet::from_iter(lines.chain([without_handles(&self.hosted.entry[1..])]));
        let hash = lines.iter().fold(Sha256::new(), |hash, line| hash.chain_update(line).chain_update("\n"));
        hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
    }

    fn take_turn(&self) {
        self.turn.borrow_mut().get_or_insert_with(|| locked(&self.hosted.answers.turn));
    }

    /// Asks Python, and gives its answer and the epoch after it.
    fn ask(&self, question: &Question, epoch: usize) -> Result<(Arc<Answer>, usize), String> {
        let missing =
            "the capture does not hold what Python would say here; capture a call with these arguments";
        let python = self.hosted.python.as_ref().ok_or(missing)?;
        let epochs = || locked(&self.hosted.answers.epochs);
        // Another evaluation has gone on from here, so the objects are no longer as they were.
        if epoch > 0 && epochs()[epoch].values().any(|&(_, next)| next != epoch) {
            self.has_strayed.set(true);
        }
        if self.has_strayed.get() {
            return Err(missing.to_owned());
        }
        let answer = Arc::new(python(question).map_err(|failure| failure.to_string())?);
        if answer.has_effect {
            self.take_turn();
        }
        let mut epochs = epochs();
        let count = epochs.len().max(1);
        epochs.resize_with(count + usize::from(answer.has_effect), Epoch::new);
        let said = (answer.clone(), if answer.has_effect { count } else { epoch });
        epochs[epoch].insert(question.clone(), said.clone());
        Ok(said)
    }
}

impl Host for Evaluation<'_> {
    fn entry(&self) -> &[Term; 2] {
        &self.hosted.entry
    }

    fn answer(&self, question: Question) -> Result<Arc<Answer>, String> {
        let epoch = if question.is_timeless() { 0 } else { self.epoch.get() };
        let known = locked(&self.hosted.answers.epochs).get(epoch).and_then(|it| it.get(&question)).cloned();
        let known = known.filter(|(answer, _)| self.replays || !answer.has_effect);
        let (answer, next) = known.map_or_else(|| self.ask(&question, epoch), Ok)?;
        if answer.has_effect {
            self.take_turn();
            self.epoch.set(next);
        }
        self.heard.borrow_mut().entry(answer.number).or_insert_with(|| (question, answer.clone()));
        Ok(answer)
    }

    fn restart(&self) {
        self.epoch.set(0);
    }
}

/// Terms as text, less the handles, which depend on the order of the questions.
fn without_handles<'t>(terms: impl IntoIterator<Item = &'t Term>) -> String {
    let text = |term: &Term| match term {
        Term::Type(_, name) => name.clone(),
        Term::Tuple(items) | Term::Set(items) | Term::List(_, items) | Term::Dict(_, items) => {
            without_handles(items)
        }
        Term::Function(_) => "function".to_owned(),
        Term::Object(_, name, plain) => name.clone() + &without_handles(plain.as_deref()),
        Term::Apply(Question(operation, operands)) => operation.clone() + &without_handles(operands),
        _ => serde_json::to_string(term).expect("a term is plain data"),
    };
    format!("({})", Vec::from_iter(terms.into_iter().map(text)).join(","))
}
