//! The servers, where system calls are refused.
