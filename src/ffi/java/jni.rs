//! The few JNI functions that the binding needs, by their fixed places in the JNI function table.

use std::ffi::{CStr, CString, c_char, c_void};

/// The first argument of every native method.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Env(*const *const *const c_void);

/// A local reference, or Java's `null`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Object(*mut c_void);

/// A constructor's argument.
#[repr(C)]
pub union Value {
    pub object: Object,
    pub int: i32,
    _widest: i64,
}

/// A Java exception is on its way: the native method must return without using JNI any further.
pub struct Thrown;

impl Default for Object {
    fn default() -> Self {
        Self(std::ptr::null_mut())
    }
}

impl Object {
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    fn or_thrown(self) -> Result<Self, Thrown> {
        if self.is_null() { Err(Thrown) } else { Ok(self) }
    }
}

/// Calls the function at an index of the table.
macro_rules! call {
    ($env:expr, $index:literal, fn($($argument:expr => $type:ty),*) -> $result:ty) => {{
        let (env, index): (Env, usize) = ($env, $index);
        // SAFETY: only the JVM makes an `Env`, and the JNI specification gives this index this signature.
        let function = unsafe {
            std::mem::transmute::<*const c_void, extern "system" fn(Env, $($type),*) -> $result>(*(*env.0).add(index))
        };
        function(env, $($argument),*)
    }};
}

impl Env {
    fn find_class(self, name: &CStr) -> Result<Object, Thrown> {
        call!(self, 6, fn(name.as_ptr() => *const c_char) -> Object).or_thrown()
    }

    fn delete_local_ref(self, object: Object) {
        call!(self, 23, fn(object => Object) -> ());
    }

    /// A new instance of `class`, from the constructor with that signature.
    ///
    /// # Safety
    /// The arguments match the signature.
    pub unsafe fn new_object(
        self,
        class: &CStr,
        signature: &CStr,
        arguments: &[Value],
    ) -> Result<Object, Thrown> {
        let class = self.find_class(class)?;
        let constructor = call!(self, 33, fn(
            class => Object, c"<init>".as_ptr() => *const c_char, signature.as_ptr() => *const c_char
        ) -> Object);
        let constructor = constructor.or_thrown()?;
        call!(self, 30, fn(class => Object, constructor => Object, arguments.as_ptr() => *const Value) -> Object)
            .or_thrown()
    }

    /// Throws a new exception of a class such as `java/lang/NullPointerException`.
    pub fn throw(self, class: &str, message: &str) -> Thrown {
        let class = CString::new(class).unwrap_or_default();
        let exception = self.new_string(message).and_then(|message| {
            // SAFETY: the one argument is a string.
            unsafe { self.new_object(&class, c"(Ljava/lang/String;)V", &[Value { object: message }]) }
        });
        if let Ok(exception) = exception {
            call!(self, 13, fn(exception => Object) -> i32);
        }
        Thrown
    }

    /// Strings cross as UTF-16, because JNI's own UTF-8 differs from everybody else's beyond U+FFFF.
    pub fn new_string(self, text: &str) -> Result<Object, Thrown> {
        let units: Vec<u16> = text.encode_utf16().collect();
        call!(self, 163, fn(units.as_ptr() => *const u16, units.len() as i32 => i32) -> Object).or_thrown()
    }

    pub fn new_strings(self, texts: &[String]) -> Result<Object, Thrown> {
        let (class, length) = (self.find_class(c"java/lang/String")?, texts.len() as i32);
        let array =
            call!(self, 172, fn(length => i32, class => Object, Object::default() => Object) -> Object);
        let array = array.or_thrown()?;
        for (index, text) in (0..length).zip(texts) {
            let string = self.new_string(text)?;
            call!(self, 174, fn(array => Object, index => i32, string => Object) -> ());
            self.delete_local_ref(string);
        }
        Ok(array)
    }

    /// A `String` as a C string. `what` names it in an exception.
    pub fn string(self, string: Object, what: &str) -> Result<CString, Thrown> {
        self.refuse_null(string, what)?;
        let length = call!(self, 164, fn(string => Object) -> i32);
        let mut units = vec![0; length as usize];
        call!(self, 220, fn(string => Object, 0 => i32, length => i32, units.as_mut_ptr() => *mut u16) -> ());
        CString::new(String::from_utf16_lossy(&units)).map_err(|_| {
            self.throw("java/lang/IllegalArgumentException", &format!("{what} holds a NUL character"))
        })
    }

    /// A `String[]` as C strings.
    pub fn strings(self, array: Object, what: &str) -> Result<Vec<CString>, Thrown> {
        self.refuse_null(array, what)?;
        let element = |index| {
            let string = call!(self, 173, fn(array => Object, index => i32) -> Object);
            self.string(string, what).inspect(|_| self.delete_local_ref(string))
        };
        (0..call!(self, 171, fn(array => Object) -> i32)).map(element).collect()
    }

    fn refuse_null(self, object: Object, what: &str) -> Result<(), Thrown> {
        if object.is_null() {
            return Err(self.throw("java/lang/NullPointerException", &format!("{what} is null")));
        }
        Ok(())
    }
}
