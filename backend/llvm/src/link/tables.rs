//! ELF's tables of strings and of symbols, and the two hash tables by which a loader finds a symbol.

use object::LittleEndian as LE;
use object::elf::{self, Sym64};

/// The bytes of some integers, one after another.
macro_rules! little_endian {
    ($($field:expr),*) => { [$(&$field.to_le_bytes()[..]),*].concat() };
}

pub(super) use little_endian;

pub struct Strings(pub Vec<u8>);

impl Default for Strings {
    fn default() -> Strings {
        Strings(vec![0])
    }
}

impl Strings {
    /// Returns the string's offset.
    pub fn add(&mut self, string: &[u8]) -> u32 {
        let offset = self.0.len() as u32;
        self.0.extend(string.iter().chain(&[0]));
        offset
    }
}

/// A symbol table, without the null symbol that starts it in a file.
#[derive(Default)]
pub struct Symbols<'a> {
    symbols: Vec<(&'a [u8], Sym64<LE>)>,
    pub names: Strings,
}

fn words(words: impl IntoIterator<Item = u32>) -> Vec<u8> {
    words.into_iter().flat_map(u32::to_le_bytes).collect()
}

impl<'a> Symbols<'a> {
    /// Adds a symbol of the input, with its section and value in the output.
    pub fn add(&mut self, name: &'a [u8], input: &Sym64<LE>, (section, value): (u16, u64)) {
        let mut symbol = *input;
        symbol.st_name.set(LE, self.names.add(name));
        symbol.st_shndx.set(LE, section);
        symbol.st_value.set(LE, value);
        self.symbols.push((name, symbol));
    }

    pub fn count(&self) -> usize {
        self.symbols.len()
    }

    pub fn entries(&self) -> Vec<u8> {
        let symbols = [Sym64::default()].into_iter().chain(self.symbols.iter().map(|(_, symbol)| *symbol));
        object::bytes_of_slice(&symbols.collect::<Vec<_>>()).to_vec()
    }

    /// Puts the symbols in the order that `.gnu.hash` needs, and returns that section. Its sizes are lld's.
    pub fn sort_for_gnu_hash(&mut self) -> Vec<u8> {
        const SHIFT: u32 = 26;
        let mut buckets = vec![0; (self.count() / 4).max(1)];
        let mut filter = vec![0u64; (self.count() * 12 / 64 + 1).next_power_of_two()];
        let sizes = [buckets.len() as u32, 1, filter.len() as u32, SHIFT];
        let bucket = |hash: u32| (hash % sizes[0]) as usize;
        self.symbols.sort_by_key(|(name, _)| bucket(elf::gnu_hash(name)));
        let hashes: Vec<_> = self.symbols.iter().map(|(name, _)| elf::gnu_hash(name)).collect();
        let mut chains = Vec::new();
        for chain in hashes.chunk_by(|&a, &b| bucket(a) == bucket(b)) {
            buckets[bucket(chain[0])] = chains.len() as u32 + 1;
            for (index, hash) in chain.iter().enumerate() {
                filter[(hash / 64 % sizes[2]) as usize] |= 1 << (hash % 64) | 1 << ((hash >> SHIFT) % 64);
                // The lowest bit marks the end of a chain.
                chains.push(hash & !1 | u32::from(index + 1 == chain.len()));
            }
        }
        let filter = filter.into_iter().flat_map(u64::to_le_bytes).collect();
        [words(sizes), filter, words(buckets), words(chains)].concat()
    }

    /// The section `.hash`, with a bucket for each symbol.
    pub fn hash(&self) -> Vec<u8> {
        let count = self.count() + 1;
        let (mut buckets, mut chains) = (vec![0; count], vec![0]);
        for (index, (name, _)) in (1..).zip(&self.symbols) {
            chains.push(std::mem::replace(&mut buckets[elf::hash(name) as usize % count], index));
        }
        words([count as u32; 2].into_iter().chain(buckets).chain(chains))
    }
}
