//! Users and their groups, by name.
