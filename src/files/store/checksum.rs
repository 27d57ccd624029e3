//! The checksum that is kept with a file.
