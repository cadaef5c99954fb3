// Makes the library's private modules those of the documentation test that includes this file.
#[path = "../../src/lib.rs"]
mod library;
use library::*;
