//! `Debug` for public types that have nothing to show.

macro_rules! opaque_debug {
    ($($name:ident $(<$($lifetime:lifetime,)? $parameter:ident $(: $bound:ident)?>)?),*) => {$(
        impl $(<$($lifetime,)? $parameter $(: $bound)?>)? std::fmt::Debug
            for $name $(<$($lifetime,)? $parameter>)?
        {
            fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
                formatter.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}

pub(crate) use opaque_debug;
