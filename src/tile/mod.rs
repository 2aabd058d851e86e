//! MPI runs side by side inside one allocation.
