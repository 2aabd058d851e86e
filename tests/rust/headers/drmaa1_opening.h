/*
 * DRMAA 1.0, as libdrmaa implements it. Link with -ldrmaa. Define DRMAA_GRIDENGINE only to build
 * against libdrmaa.so.1.0, the Grid Engine flavour.
 *
 * Every function may be called from any thread, and in the child after a fork.
 *
 * Results.  A function returns DRMAA_ERRNO_SUCCESS or an error code. On an error it writes the cause to
 *           error_diagnosis, which may be NULL. Any function can give INTERNAL_ERROR.
 * Pointers. Each is valid or NULL. NULL gives INVALID_ARGUMENT, unless the function says otherwise.
 * Buffers.  At most the stated length is written, the NUL included. Text is cut between characters.
 * Vectors.  They end in NULL. Strings are copied, so they need only last for the call.
 * Handles.  Templates and lists are the caller's until it deletes or releases them. A list is read by
 *           one thread at a time.
 */
