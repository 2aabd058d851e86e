//! The native methods of Grid Engine's `drmaa.jar`.
