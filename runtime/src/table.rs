//! Declares a vendor library's entry points once, for the table, its loader and its list of names.

/// Defines a `#[repr(C)]` struct of function pointers. Fields before the `;` are plain data.
///
/// With `exported by NAME`, a macro of that name defines each entry point as a call through `table()`.
macro_rules! function_table {
    (@export [] $($functions:tt)*) => {};
    (@export [$export:ident] $($functions:tt)*) => {
        #[doc(hidden)]
        #[macro_export]
        macro_rules! $export { () => { $($functions)* }; }
    };
    (
        $(#[$meta:meta])*
        pub struct $table:ident $(exported by $export:ident)? {
            $($(#[$data_meta:meta])* $data:ident: $data_type:ty = $value:expr,)*
            ;
            $($(#[$doc:meta])* $field:ident = $symbol:literal ($($name:ident: $type:ty),*) $(-> $result:ty)?
                $(| $otherwise:expr)?,)*
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug)]
        #[repr(C)]
        pub struct $table {
            $($(#[$data_meta])* pub $data: $data_type,)*
            $(
                #[doc = concat!("`", $symbol, "`.")]
                $(#[$doc])*
                pub $field: unsafe extern "C" fn($($name: $type),*) $(-> $result)?,
            )*
        }

        function_table!(@export [$($export)?] $(
            #[unsafe(export_name = $symbol)]
            unsafe extern "C" fn $field($($name: $type),*) $(-> $result)? {
                // SAFETY: the entry point asks of its callers what the table's does.
                unsafe { (table().$field)($($name),*) }
            }
        )*);

        impl $table {
            /// The exported name of each entry point, in the table's order.
            pub const SYMBOLS: &[&str] = &[$($symbol),*];

            /// Looks up every entry point, or gives the name of one that is needed and missing.
            ///
            /// # Safety
            /// `find` must give functions that last for ever, with the signatures that the table states.
            pub unsafe fn resolve(find: impl Fn(&str) -> Option<*const ()>) -> Result<$table, &'static str> {
                Ok($table {
                    $($data: $value,)*
                    $($field: {
                        type Entry = unsafe extern "C" fn($($type),*) $(-> $result)?;
                        // SAFETY: the caller vouches for the signature.
                        let found = find($symbol).map(|at| unsafe { std::mem::transmute::<*const (), Entry>(at) });
                        found$(.or(Some($otherwise as _)))?.ok_or($symbol)?
                    },)*
                })
            }
        }
    };
}

pub(crate) use function_table;

/// Defines constants, and `CONSTANTS`, which pairs each with its name in the vendor's header.
macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr, $vendor:literal;)*) => {
        $(
            #[doc = concat!("`", $vendor, "`.")]
            pub const $name: $type = $value;
        )*

        /// Each constant's name in the vendor's header, and its value.
        pub const CONSTANTS: &[(&str, i64)] = &[$(($vendor, $name as i64)),*];
    };
}

pub(crate) use constants;
