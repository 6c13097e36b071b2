//! Declares the kinds of record. Each layout is declared once, for writer and reader.

/// The room that a slot has for a record's own fields.
pub const DETAIL_BYTES: usize = 40;

/// What a record says: an [`crate::Event`] or a [`crate::Note`].
pub trait Payload: Copy {
    /// The code of its kind, and its fields.
    fn encode(&self) -> (u16, &[u8]);
    fn decode(code: u16, detail: &[u8]) -> Option<Self>;
}

macro_rules! stored_enums {
    ($($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $code:literal,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[derive(TryFromBytes, IntoBytes, Immutable, KnownLayout)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "kebab-case"))]
        #[repr(u8)]
        pub enum $name { $($(#[$variant_doc])* $variant = $code,)* }
    )*};
}

macro_rules! payloads {
    (
        $(#[$family_doc:meta])* $family:ident:
        $($(#[$doc:meta])* $name:ident = $code:literal { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* })*
    ) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
            #[cfg_attr(feature = "serde", derive(serde::Serialize))]
            #[repr(C, packed)]
            pub struct $name { $($(#[$field_doc])* pub $field: $type,)* }
            const _: () = assert!(size_of::<$name>() <= $crate::DETAIL_BYTES);
        )*

        $(#[$family_doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize), serde(tag = "event", rename_all = "kebab-case"))]
        pub enum $family { $($name($name),)* }

        impl $family {
            #[inline]
            pub fn encode(&self) -> (u16, &[u8]) {
                match self { $(Self::$name(fields) => ($code, fields.as_bytes()),)* }
            }

            #[inline]
            pub fn decode(code: u16, detail: &[u8]) -> Option<Self> {
                match code {
                    $($code => $name::try_read_from_prefix(detail).ok().map(|(fields, _)| Self::$name(fields)),)*
                    _ => None,
                }
            }
        }

        impl $crate::Payload for $family {
            #[inline]
            fn encode(&self) -> (u16, &[u8]) {
                self.encode()
            }

            #[inline]
            fn decode(code: u16, detail: &[u8]) -> Option<Self> {
                Self::decode(code, detail)
            }
        }
    };
}

pub(crate) use {payloads, stored_enums};
