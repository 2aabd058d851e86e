//! System calls for supervising jobs in the helper processes.
