//! Strings, arrays and exceptions, through JNI.

use std::ffi::{CStr, CString};
use std::ptr::null_mut;

use jni_sys::{JNIEnv, jobject, jvalue};

/// The first argument of every native method.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Env(*mut JNIEnv);

/// A local reference, or Java's `null`.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Object(pub jobject);

/// A Java exception is on its way: the native method must return without using JNI any further.
pub struct Thrown;

fn or_thrown<T>(pointer: *mut T) -> Result<*mut T, Thrown> {
    if pointer.is_null() { Err(Thrown) } else { Ok(pointer) }
}

macro_rules! call {
    ($env:expr, $version:ident.$function:ident($($argument:expr),*)) => {
        // SAFETY: only the JVM makes an `Env`, and each reference and buffer here is one that the function takes.
        unsafe { ((**$env.0).$version.$function)($env.0, $($argument),*) }
    };
}

impl Env {
    /// A new instance of `class`, from the constructor with that signature.
    ///
    /// # Safety
    /// The arguments match the signature.
    pub unsafe fn new_object(
        self,
        class: &CStr,
        signature: &CStr,
        arguments: &[jvalue],
    ) -> Result<Object, Thrown> {
        let class = or_thrown(call!(self, v1_1.FindClass(class.as_ptr())))?;
        let constructor =
            or_thrown(call!(self, v1_1.GetMethodID(class, c"<init>".as_ptr(), signature.as_ptr())))?;
        or_thrown(call!(self, v1_1.NewObjectA(class, constructor, arguments.as_ptr()))).map(Object)
    }

    /// Throws a new exception of a class such as `java/lang/NullPointerException`.
    pub fn throw(self, class: &str, message: &str) -> Thrown {
        let class = CString::new(class).unwrap_or_default();
        let exception = self.new_string(message).and_then(|message| {
            // SAFETY: the one argument is a string.
            unsafe { self.new_object(&class, c"(Ljava/lang/String;)V", &[jvalue { l: message.0 }]) }
        });
        let _ = exception.map(|exception| call!(self, v1_1.Throw(exception.0)));
        Thrown
    }

    /// Strings cross as UTF-16, because JNI's own UTF-8 differs from everybody else's beyond U+FFFF.
    pub fn new_string(self, text: impl AsRef<[u8]>) -> Result<Object, Thrown> {
        let units: Vec<u16> = String::from_utf8_lossy(text.as_ref()).encode_utf16().collect();
        or_thrown(call!(self, v1_1.NewString(units.as_ptr(), units.len() as i32))).map(Object)
    }

    pub fn new_strings(self, texts: &[impl AsRef<[u8]>]) -> Result<Object, Thrown> {
        let class = or_thrown(call!(self, v1_1.FindClass(c"java/lang/String".as_ptr())))?;
        let array = or_thrown(call!(self, v1_1.NewObjectArray(texts.len() as i32, class, null_mut())))?;
        for (index, text) in (0..).zip(texts) {
            let string = self.new_string(text)?;
            call!(self, v1_1.SetObjectArrayElement(array, index, string.0));
            call!(self, v1_1.DeleteLocalRef(string.0));
        }
        Ok(Object(array))
    }

    /// A `String` that could be passed to C. `what` names it in an exception.
    pub fn string(self, string: Object, what: &str) -> Result<String, Thrown> {
        let string = self.refuse_null(string, what)?;
        let mut units = vec![0; call!(self, v1_1.GetStringLength(string)) as usize];
        call!(self, v1_2.GetStringRegion(string, 0, units.len() as i32, units.as_mut_ptr()));
        if units.contains(&0) {
            return Err(
                self.throw("java/lang/IllegalArgumentException", &format!("{what} holds a NUL character"))
            );
        }
        Ok(String::from_utf16_lossy(&units))
    }

    /// The same for a `String[]`.
    pub fn strings(self, array: Object, what: &str) -> Result<Vec<String>, Thrown> {
        let array = self.refuse_null(array, what)?;
        let element = |index| {
            let string = call!(self, v1_1.GetObjectArrayElement(array, index));
            self.string(Object(string), what).inspect(|_| call!(self, v1_1.DeleteLocalRef(string)))
        };
        (0..call!(self, v1_1.GetArrayLength(array))).map(element).collect()
    }

    fn refuse_null(self, object: Object, what: &str) -> Result<jobject, Thrown> {
        or_thrown(object.0)
            .map_err(|_| self.throw("java/lang/NullPointerException", &format!("{what} is null")))
    }
}
