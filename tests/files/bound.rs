//! The bounds on the store's size and age.
