//! What the Python package needs to run the operators on a GPU, where this crate plans and checks but computes nothing.
//!
//! It is not part of the stable interface.

use ndarray::{Array, ArrayD, Dimension};

pub use crate::relflex::DevicePlan;

/// Plain arrays under names, to be copied to a device as they are.
#[allow(missing_docs)]
pub enum Data {
    Number(usize),
    Integers(ArrayD<i32>),
    Floats(ArrayD<f32>),
    Doubles(ArrayD<f64>),
    List(Vec<Data>),
    Record(Vec<(&'static str, Data)>),
}

impl Data {
    pub(crate) fn list(items: impl IntoIterator<Item = impl Into<Data>>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

impl From<usize> for Data {
    fn from(number: usize) -> Self {
        Self::Number(number)
    }
}

macro_rules! arrays {
    ($($variant:ident $number:ty),*) => {$(
        impl<D: Dimension> From<Array<$number, D>> for Data {
            fn from(array: Array<$number, D>) -> Self {
                Self::$variant(array.into_dyn())
            }
        }

        impl From<Vec<$number>> for Data {
            fn from(values: Vec<$number>) -> Self {
                Array::from(values).into()
            }
        }

        impl<const N: usize> From<Vec<[$number; N]>> for Data {
            fn from(rows: Vec<[$number; N]>) -> Self {
                Array::from_shape_vec((rows.len(), N), rows.into_flattened()).expect("whole rows").into()
            }
        }
    )*};
}
arrays!(Integers i32, Floats f32, Doubles f64);

/// Turns a struct into a record of these fields, and of these lists of structs.
macro_rules! record {
    ($name:ident: $($field:ident),* $(; $($list:ident),*)?) => {
        impl From<$name> for $crate::device::Data {
            fn from(own: $name) -> Self {
                Self::Record(vec![
                    $((stringify!($field), own.$field.into()),)*
                    $($((stringify!($list), Self::list(own.$list)),)*)?
                ])
            }
        }
    };
}
pub(crate) use record;
