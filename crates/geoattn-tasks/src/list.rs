//! The list of the tasks.

use serde::{Deserialize, Serialize};

use crate::metrics::Score;
use crate::profile::{Family, Profile};
use crate::recipe::Recipe;

macro_rules! tasks {
    ($($module:ident :: $name:ident: $summary:literal,)*) => {
        /// What a model learns.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "lowercase")]
        pub enum Task {
            $(#[doc = concat!($summary, ".")] $name,)*
        }

        impl Task {
            /// Every task, with a line that says what it learns.
            #[doc(hidden)]
            pub const ALL: &[(Self, &str)] = &[$((Self::$name, $summary),)*];
        }

        /// `with_recipe!(task, T => expression)` evaluates the expression with `T` as the task's [`Recipe`].
        #[doc(hidden)]
        #[macro_export]
        macro_rules! with_recipe {
            ($task:expr, $recipe:ident => $expression:expr) => {
                match $task {
                    $($crate::Task::$name => {
                        type $recipe = $crate::$module::$name;
                        $expression
                    })*
                }
            };
        }
    };
}

tasks! {
    segment::Segment: "A class for each point of a scan",
    classify::Classify: "A class for a whole shape",
    rgbd::Rgbd: "A class for each pixel of an image with depth",
    views::Views: "The image of a camera, from those of others",
    stereo::Stereo: "The depth of one view, from two",
    detect::Detect: "Boxes and tracks in 3D, from a vehicle's cameras",
}

impl Task {
    /// What is known of the task before any data is read.
    #[doc(hidden)]
    pub fn profile(self) -> &'static Profile {
        with_recipe!(self, T => T::PROFILE)
    }

    /// The scores that a [`History`](crate::History) follows, in the order of [`Metrics::main`](crate::Metrics::main).
    pub fn scores(self) -> Vec<Score> {
        self.profile().scores.to_vec()
    }

    /// Whether the task gives each point, shape or pixel a class.
    pub fn has_classes(self) -> bool {
        self.profile().family == Family::Points
    }
}

impl std::fmt::Display for Task {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(self.profile().name)
    }
}
