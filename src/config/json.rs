//! Reads JSON as people write it, and says which key is wrong.

use std::str::FromStr;
use std::time::Duration;
use std::{fmt, io};

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::units;

pub(super) struct Problem(pub(super) String);

impl From<Problem> for io::Error {
    fn from(Problem(message): Problem) -> Self {
        Self::new(io::ErrorKind::InvalidData, message)
    }
}

pub(super) struct Field<'a> {
    name: String,
    value: &'a RawValue,
}

pub(super) trait Number: FromStr + Default + PartialOrd + fmt::Display {}

impl<T: FromStr + Default + PartialOrd + fmt::Display> Number for T {}

/// An object's fields, as a list, since a map would lose a repeated key without a word.
struct Object<'a>(Vec<Field<'a>>);

pub(super) fn for_each_field(
    text: &str,
    read: impl FnMut(&Field<'_>) -> Result<(), Problem>,
) -> Result<(), Problem> {
    // Comments are replaced by spaces, so that lines and columns in errors stay true.
    let mut text = text.trim_start_matches('\u{feff}').to_owned();
    json_strip_comments::strip(&mut text).map_err(|_| Problem("a comment is malformed".into()))?;
    let Object(fields) = serde_json::from_str(&text).map_err(|error| Problem(error.to_string()))?;
    fields.iter().try_for_each(read)
}

impl<'a> Field<'a> {
    /// The name in lower case.
    pub(super) fn key(&self) -> String {
        self.name.to_ascii_lowercase()
    }

    pub(super) fn text(&self) -> Result<Option<String>, Problem> {
        let text: Option<String> = self.parse("text in quotes")?;
        if text.as_ref().is_some_and(|text| text.contains(char::REPLACEMENT_CHARACTER)) {
            return Err(self.problem("has bytes that are not UTF-8; save the file in that"));
        }
        Ok(text.filter(|text| !text.is_empty()))
    }

    /// The value as it is written.
    pub(super) fn raw(&self) -> &str {
        self.value.get()
    }

    /// 0 means the default.
    pub(super) fn number<T: Number>(&self, most: T) -> Result<Option<T>, Problem> {
        Ok(self.number_or_zero(most)?.filter(|number| *number != T::default()))
    }

    pub(super) fn number_or_zero<T: Number>(&self, most: T) -> Result<Option<T>, Problem> {
        let expected = format!("a whole number, up to {most}");
        match self.scalar(&expected)? {
            Some(number) if number > most => Err(self.wrong(&expected)),
            number => Ok(number),
        }
    }

    /// Bytes, perhaps with a unit. 0 means the default.
    pub(super) fn size(&self, most: u64) -> Result<Option<u64>, Problem> {
        let expected = format!(
            r#"a whole number, up to {most}, of bytes, or a size such as "64 KiB" or "1.5 GB""#
        );
        let size = self.read_with(&expected, |text| units::size(text).filter(|&it| it <= most))?;
        Ok(size.filter(|&size| size > 0))
    }

    /// Seconds, or a time with units. 0 means the default.
    pub(super) fn duration(&self) -> Result<Option<Duration>, Problem> {
        let expected =
            r#"a number of seconds, or a time such as "90m", "12h", "30d" or "6 months""#;
        Ok(self.read_with(expected, units::duration)?.filter(|time| !time.is_zero()))
    }

    pub(super) fn boolean(&self) -> Result<Option<bool>, Problem> {
        self.scalar("true or false")
    }

    pub(super) fn objects(&self) -> Result<Vec<Vec<Field<'a>>>, Problem> {
        let items: Option<Vec<&RawValue>> = self.parse("a list of objects")?;
        let object = |item: &'a RawValue| match serde_json::from_str(item.get()) {
            Ok(Object(fields)) => Ok(fields),
            Err(error) => {
                Err(self.problem(format_args!("has an item that is wrong: {error} of the item")))
            }
        };
        items.into_iter().flatten().map(object).collect()
    }

    pub(super) fn unknown(&self, known: &str) -> Problem {
        self.problem(format_args!("is not a known key; the keys here are {known}"))
    }

    pub(super) fn problem(&self, what: impl fmt::Display) -> Problem {
        Problem(format!("{:?} {what}", self.name))
    }

    fn scalar<T: FromStr>(&self, expected: &str) -> Result<Option<T>, Problem> {
        self.read_with(expected, |text| {
            text.trim_end_matches(".0").to_ascii_lowercase().parse().ok()
        })
    }

    /// A value that may be in quotes.
    fn read_with<T>(
        &self,
        expected: &str,
        read: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, Problem> {
        let text = self.text().unwrap_or_else(|_| Some(self.value.get().to_owned()));
        text.map(|text| read(text.trim()).ok_or_else(|| self.wrong(expected))).transpose()
    }

    fn parse<T: Deserialize<'a>>(&self, expected: &str) -> Result<T, Problem> {
        serde_json::from_str(self.value.get()).map_err(|_| self.wrong(expected))
    }

    fn wrong(&self, expected: &str) -> Problem {
        // An object or a list is not quoted, since it may hold a token.
        let shown = match self.raw().as_bytes()[0] {
            b'{' => "an object",
            b'[' => "this list",
            _ => self.raw(),
        };
        self.problem(format_args!("must be {expected}, not {shown}"))
    }
}

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Object(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Object<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of settings, in { }")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some((name, value)) = map.next_entry::<String, _>()? {
            if self.0.iter().any(|field| field.name.eq_ignore_ascii_case(&name)) {
                return Err(serde::de::Error::custom(format_args!("{name:?} is given twice")));
            }
            self.0.push(Field { name, value });
        }
        Ok(self)
    }
}
