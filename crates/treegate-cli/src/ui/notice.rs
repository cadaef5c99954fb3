//! What the screen has to say above its foot line.

use crate::render::{BAD, clean};

pub struct Notice {
    /// Text for a terminal, as `render` writes it.
    pub text: String,
    /// An error stays until it is dismissed. Anything else goes with the next key.
    pub is_error: bool,
}

impl Notice {
    pub fn plain(text: impl Into<String>) -> Self {
        Self { text: text.into(), is_error: false }
    }

    pub fn error(message: &str) -> Self {
        Self { text: format!("{BAD}error:{BAD:#} {}\n", clean(message)), is_error: true }
    }
}
