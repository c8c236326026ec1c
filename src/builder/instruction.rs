//! Calls of vendors' instructions, and of those that a user adds.

use wavetile_ir::builder::{self as inner, Given};

use super::{Array, Builder, Operand, Value};

/// What an instruction takes for one of its parameters: a number, an array of them, a thread's own array or a slice of
/// one, or for an address [an element](Array::at).
pub trait Numbers: sealed::Numbers {}

mod sealed {
    pub trait Numbers {
        #[track_caller]
        fn given(&self, f: &super::Builder) -> super::Given;
    }
}

macro_rules! numbers {
    ($([$($generics:tt)*] $type:ty, |$this:ident, $f:ident| $given:expr;)*) => {$(
        impl<$($generics)*> Numbers for $type {}

        impl<$($generics)*> sealed::Numbers for $type {
            fn given(&self, $f: &Builder) -> Given {
                let $this = self;
                $given
            }
        }
    )*};
}

numbers! {
    [T: Operand] T, |number, f| Given::Values(vec![number.size(f)]);
    [T: Operand, const N: usize] [T; N], |numbers, f| Given::Values(f.list(numbers));
    [T: Operand] Vec<T>, |numbers, f| Given::Values(f.list(&numbers));
    [] Array<'_>, |array, f| {
        f.admit(array.builder);
        array.step(inner::Builder::place_of).map_or(Given::Values(Vec::new()), Given::Place)
    };
}

/// What an [instruction](Builder::call) gives.
pub struct Results<'b> {
    builder: &'b Builder,
    values: Vec<inner::Value>,
}

impl<'b> Results<'b> {
    /// One of its numbers, counted from 0.
    #[track_caller]
    pub fn get(&self, index: usize) -> Value<'b> {
        let missing =
            format!("this instruction gives {} numbers, and has no number {index}", self.values.len());
        self.builder.value(|inner| self.values.get(index).copied().ok_or_else(|| inner.error(missing)))
    }

    /// All its numbers.
    pub fn to_vec(&self) -> Vec<Value<'b>> {
        self.values.iter().map(|&value| self.builder.wrap(value)).collect()
    }

    /// Its first `N` numbers.
    #[track_caller]
    pub fn to_array<const N: usize>(&self) -> [Value<'b>; N] {
        let mut values = [self.builder.wrap(0.into()); N];
        for (index, value) in values.iter_mut().enumerate() {
            *value = self.get(index);
        }
        values
    }
}

impl Builder {
    /// Calls an instruction that takes one number for each parameter, named as it is in `T`: `rocm.s_setprio`, or
    /// `ext.NAME` for an [`Intrinsic`](crate::Intrinsic). [`backend`](crate::backend) has a typed function for each of
    /// the vendors'.
    #[track_caller]
    pub fn call<'b>(&'b self, name: &str, arguments: &[Value<'b>]) -> Results<'b> {
        self.instruction(name, &Vec::from_iter(arguments.iter().map(|argument| argument as &dyn Numbers)))
    }

    /// Calls any instruction by its name.
    #[track_caller]
    pub fn instruction(&self, name: &str, arguments: &[&dyn Numbers]) -> Results<'_> {
        let mut given = Vec::new();
        for argument in arguments {
            given.push(argument.given(self));
        }
        let (target, (space, own)) = (&self.setting.target, name.split_once('.').unwrap_or_default());
        let spaces = self.setting.namespaces.iter().filter(|(_, namespace)| namespace.name == space);
        let rows =
            spaces.flat_map(|(vendor, namespace)| namespace.rows.iter().map(move |row| (*vendor, row)));
        let named: Vec<_> = rows.filter(|(_, row)| row.name == own).collect();
        let found = named.iter().rfind(|(vendor, row)| {
            *vendor == target.architecture.vendor && row.is_on(target.architecture.name)
        });
        let results = self.make(|inner| match found {
            Some((_, row)) => inner.invoke(name, row, &given),
            None => {
                let others: Vec<&str> =
                    named.iter().flat_map(|(_, row)| &row.architectures).map(String::as_str).collect();
                let error = inner.error(format!("{target} has no instruction `{name}`"));
                Err(match (&others[..], &named[..]) {
                    (_, []) => error,
                    ([], _) => error.help("`f.target()` says which GPU this is for"),
                    _ => error.help(format!("it needs {}", others.join(" or "))),
                })
            }
        });
        Results { builder: self, values: results.unwrap_or_default() }
    }
}

impl Array<'_> {
    /// Writes a number to each element, in row-major order, as for an instruction's results.
    #[track_caller]
    pub fn store_each(&self, values: impl super::List) {
        let values = self.builder.list(&values);
        self.step(|inner, to| inner.place_of(to).and_then(|to| inner.store_each(&to, &values)));
    }
}
