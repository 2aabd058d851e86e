//! `include/drmaa.h`
