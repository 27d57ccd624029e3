//! Making, moving, copying and removing folders.
