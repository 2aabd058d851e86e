//! Locks on files, which die with their holder.
