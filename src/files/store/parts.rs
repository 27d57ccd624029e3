//! Uploads that were interrupted, and can resume.
