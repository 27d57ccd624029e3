//! All of protobuf's JSON mapping. The generated code reads only its usual forms, so this adds the
//! rest: `null` for a default, and integers with a fraction or an exponent, quoted or not.

use std::fmt;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, IntoDeserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Error, Result};

/// The digits of `u64::MAX`.
const MOST_DIGITS: i64 = 20;

pub(super) fn decode<T: DeserializeOwned>(header: &[u8]) -> Result<T> {
    serde_json::from_slice(header)
        .or_else(|_| T::deserialize(Lenient(serde_json::from_slice(header)?)))
}

/// A value, which is read as whatever type its field has.
struct Lenient<'de>(&'de RawValue);

impl<'de> Deserializer<'de> for Lenient<'de> {
    type Error = Error;

    /// The generated code reads integers and enums this way.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let unquoted = serde_json::from_str::<String>(self.0.get());
        let number = integer(unquoted.as_deref().unwrap_or(self.0.get()));
        match number.map(|number| (u64::try_from(number), i64::try_from(number))) {
            Some((Ok(number), _)) => visitor.visit_u64(number),
            Some((_, Ok(number))) => visitor.visit_i64(number),
            _ => self.0.deserialize_any(visitor),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.0.deserialize_string(visitor)
    }

    /// It is not `null`, since its message has left those out.
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_some(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let items: Vec<&RawValue> = serde_json::from_str(self.0.get())?;
        visitor.visit_seq(SeqDeserializer::new(items.into_iter().map(Lenient)))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        let mut members = self.0.deserialize_map(Members)?;
        members.retain(|(name, value)| value.0.get() != "null" || !fields.contains(&&**name));
        visitor.visit_map(MapDeserializer::new(members.into_iter()))
    }

    /// A response's unknown field is passed over, whatever it holds.
    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str bytes byte_buf unit unit_struct
        newtype_struct tuple tuple_struct map enum identifier
    }
}

impl<'de> IntoDeserializer<'de, Error> for Lenient<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// Reads an object into a list. A map would hide a field that is given twice.
struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(String, Lenient<'de>)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(
        self,
        mut map: A,
    ) -> std::result::Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some((name, value)) = map.next_entry()? {
            members.push((name, Lenient(value)));
        }
        Ok(members)
    }
}

/// The exact value of a decimal number, if it is whole. A float would round one above 2^53.
fn integer(text: &str) -> Option<i128> {
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, "0"));
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit());
    let exponent: i32 =
        exponent.parse().ok().filter(|_| is_digits(whole) && is_digits(fraction))?;

    let digits = [whole, fraction].concat();
    let significant = digits.trim_end_matches('0');
    if significant.is_empty() {
        return Some(0);
    }
    let zeros = i64::from(exponent) + whole.len() as i64 - significant.len() as i64;
    let scale = (0..=MOST_DIGITS).contains(&zeros).then(|| 10_i128.pow(zeros as u32))?;
    significant.parse::<i128>().ok()?.checked_mul(sign * scale)
}
