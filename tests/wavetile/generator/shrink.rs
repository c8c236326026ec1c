//! Scripts as a strategy of proptest's, which cuts a failing one down by dropping runs of statements.

use proptest::prelude::Rng;
use proptest::strategy::{NewTree, Strategy, ValueTree};
use proptest::test_runner::TestRunner;

/// How many lines are dropped at a time, in each sweep from the end of the script to its start.
const RUNS: [usize; 4] = [16, 4, 1, 1];

/// The scripts that a function writes for seeds.
#[derive(Debug)]
pub struct Scripts(pub fn(u64) -> String);

impl Strategy for Scripts {
    type Tree = Shrinking;
    type Value = String;

    fn new_tree(&self, runner: &mut TestRunner) -> NewTree<Scripts> {
        let lines: Vec<String> = self.0(runner.rng().next_u64()).lines().map(str::to_owned).collect();
        let body = lines.iter().rposition(|line| is_tile(line)).map_or(lines.len(), |last| last + 1);
        Ok(Shrinking { first: lines.len(), lines, earlier: None, body, sweep: 0 })
    }
}

pub struct Shrinking {
    lines: Vec<String>,
    /// The lines as they were before the last cut.
    earlier: Option<Vec<String>>,
    /// Where the statements start, and where the last cut did.
    body: usize,
    first: usize,
    sweep: usize,
}

fn is_tile(line: &str) -> bool {
    line.contains("alloc") && !line.contains("alloc_var")
}

fn words(text: &str) -> Vec<&str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').collect()
}

impl ValueTree for Shrinking {
    type Value = String;

    /// The script without the parameters, tiles and sizes that are named only where they are declared.
    fn current(&self) -> String {
        let (header, lines) = self.lines.split_first().unwrap();
        let all: Vec<&str> = lines.iter().flat_map(|line| words(line)).collect();
        let is_unused = |line: &&String| {
            let declared = line.split_once(": T.").or(line.split_once(" = T.").filter(|_| is_tile(line)));
            declared
                .and_then(|(before, _)| words(before).pop())
                .is_some_and(|name| all.iter().filter(|&&word| word == name).count() == 1)
        };
        let kept: String =
            lines.iter().filter(|line| !is_unused(line)).flat_map(|line| [line, "\n"]).collect();
        let is_needed =
            |word: &&str| word.split_once('=').is_none_or(|(name, _)| words(&kept).contains(&name));
        format!("{}\n{kept}", header.split(' ').filter(is_needed).collect::<Vec<_>>().join(" "))
    }

    fn simplify(&mut self) -> bool {
        if self.first <= self.body {
            (self.sweep, self.first) = (self.sweep + 1, self.lines.len());
        }
        let Some(&run) = RUNS.get(self.sweep).filter(|_| self.first > self.body) else { return false };
        let (lines, indent) = (&self.lines, |line: &str| line.len() - line.trim_start().len());
        self.first = self.first.saturating_sub(run).max(self.body);
        let start = (self.first + run).min(lines.len());
        let end = start
            + lines[start..].iter().take_while(|line| indent(line) > indent(&lines[self.first])).count();
        let shorter = [&lines[..self.first], &lines[end..]].concat();
        self.earlier = Some(std::mem::replace(&mut self.lines, shorter));
        true
    }

    /// Takes the last cut back, and makes the next.
    fn complicate(&mut self) -> bool {
        let Some(earlier) = self.earlier.take() else { return false };
        self.lines = earlier;
        self.simplify()
    }
}
