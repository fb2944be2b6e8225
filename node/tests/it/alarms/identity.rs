//! Which texts are the same event, and which are none.

use localdb_node::alarms::{Event, MAX_EVENT_BYTES};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sha2::{Digest, Sha256};

const CLEAN: &str = r#"{"AlarmId":"pump/é","TimestampUtc":"2027-01-02T08:15:00.5Z","Severity":700}"#;

fn id(json: &str) -> String {
    Event::parse(json).unwrap_or_else(|error| panic!("{error} in {json}")).id().into()
}

fn with(fields: &str) -> String {
    format!(r#"{{"AlarmId":"a","TimestampUtc":"2027-01-02T08:15:00Z",{fields}}}"#)
}

fn refusal(document: impl AsRef<[u8]>) -> String {
    Event::parse_all(document.as_ref()).unwrap_err().to_string()
}

#[test]
fn the_id_is_the_time_and_a_hash_of_the_canonical_text() {
    let canonical = r#"{"AlarmId":"pump/é","Severity":700,"TimestampUtc":"2027-01-02T08:15:00.500000000Z"}"#;

    assert_eq!(id(CLEAN), format!("20270102T081500.500Z-{}", hex::encode(Sha256::digest(canonical))));
}

#[test]
fn spelling_does_not_change_the_id() {
    for spelling in [
        r#"{ "Severity" : 700, "TimestampUtc" : "2027-01-02T08:15:00.5Z", "AlarmId" : "pump/é" }"#,
        r#"{"\u0041larmId":"pump\/\u00E9","TimestampUtc":"2027-01-02T08:15:00.5Z","Severity":700}"#,
        r#"{"alarmId":"pump/é","TIMESTAMPUTC":"2027-01-02T08:15:00.5Z","severity":700}"#,
        &CLEAN.replace("700", r#""700","User":null,"comment":null"#),
        &CLEAN.replace("700", "700.0"),
        &CLEAN.replace(".5Z", ".5000000Z"),
        &CLEAN.replace(".5Z", ".500000000"),
        &CLEAN.replace("T08:15:00.5Z", " 08:15:00.5"),
        &CLEAN.replace("08:15:00.5Z", "13:45:00.5+05:30"),
        &CLEAN.replace("02T08:15:00.5Z", "01T23:15:00.5-09:00"),
    ] {
        assert_eq!(id(spelling), id(CLEAN), "{spelling}");
    }
    assert_eq!(id(&with(r#""x":[{"b":"\u0078", "a":1}]"#)), id(&with(r#""x":[{"a":1,"b":"x"}]"#)));
}

#[test]
fn any_difference_in_content_does() {
    let fields = [
        r#""Seq":1"#,
        r#""seq":1"#,
        r#""Seq":"1""#,
        r#""Seq":1.0"#,
        r#""Seq":1e0"#,
        r#""Seq":null"#,
        r#""Seq":[1,2]"#,
        r#""Seq":[2,1]"#,
        r#""Seq":{"User":null}"#,
        r#""Seq":{}"#,
        r#""Seq":123456789012345678901234567890"#,
        r#""Seq":123456789012345678901234567891"#,
        r#""User":null"#,
        r#""User":"""#,
        r#""Message":"1""#,
        r#""Message":1"#,
        r#""Severity":"High""#,
    ];
    let ids: std::collections::HashSet<_> = fields.iter().map(|fields| id(&with(fields))).collect();

    assert_eq!(ids.len(), fields.len());
    assert_ne!(id(&CLEAN.replace(".5Z", ".500000001Z")), id(CLEAN));
}

#[test]
fn one_object_an_array_and_json_lines_read_alike_and_keep_each_payload() {
    let second = "{ \"alarmId\": \"b\",\t\"timestampUtc\": \"2027-01-02T08:15:00\", \"x\": 1.50 }";
    for document in [
        format!("[{CLEAN},{second}]"),
        format!("\u{feff}[\r\n  {CLEAN},\r\n  {second}\r\n]\r\n"),
        format!("{CLEAN}\n{second}"),
        format!("\u{feff}\r\n{CLEAN}\r\n\r\n{second}  \r\n\r\n"),
    ] {
        let events = Event::parse_all(document.as_bytes()).unwrap();
        assert_eq!(events.iter().map(Event::payload).collect::<Vec<_>>(), [CLEAN, second]);
    }
    assert_eq!(Event::parse_all(b"[]").unwrap(), []);
}

#[test]
fn a_refusal_names_the_line_and_the_cause() {
    for (faulty, cause) in [
        (r#"{"TimestampUtc":"2027-01-02T08:15:00Z"}"#, "AlarmId is required"),
        (r#"{"AlarmId":"a","TimestampUtc":null}"#, "TimestampUtc is required"),
        (&CLEAN.replace("pump/é", " "), "AlarmId is empty"),
        (&CLEAN.replace("\"pump/é\"", "7"), "AlarmId must be a string"),
        (&CLEAN.replace("2027-01-02T", "01/02/2027 "), r#"TimestampUtc "01/02/2027 08:15:00.5Z" is not"#),
        (&CLEAN.replace("T08:15:00.5Z", ""), r#"TimestampUtc "2027-01-02" is not"#),
        (&with(r#""alarmid":"a""#), r#"the field "AlarmId" appears twice"#),
        (&with(r#""User":null,"user":"x""#), r#"the field "User" appears twice"#),
        (&with(r#""x":{"y":1,"\u0079":2}"#), r#"the field "y" appears twice"#),
        ("42", "an event must be a JSON object"),
    ] {
        let message = refusal(format!("{CLEAN}\n\n{faulty}\n"));
        assert!(message.starts_with(&format!("line 3, event 2: {cause}")), "{message}");
    }
    assert!(refusal(format!("{CLEAN}\n{{\"AlarmId\": oops")).contains("at line 2"));
    assert!(refusal(b"\n{\"AlarmId\":\"caf\xe9\"}").starts_with("line 2 is not UTF-8"));
    assert!(refusal(" \r\n").starts_with("there is no event"));
}

#[test]
fn limits_are_exact() {
    let nested = |depth: usize| with(&format!(r#""x":{}{}"#, "[".repeat(depth - 1), "]".repeat(depth - 1)));
    let sized = |bytes: usize| with(&format!(r#""x":"{}""#, "y".repeat(bytes - with(r#""x":"""#).len())));
    let named = |bytes: usize| CLEAN.replace("pump/é", &"a".repeat(bytes));

    let brackets_in_text = with(&format!(r#""x":"\\","y":"\"{}""#, "[{".repeat(40)));
    let side_by_side = with(&format!(r#""x":[{}[]]"#, "{},".repeat(40)));

    for fits in [brackets_in_text, side_by_side, nested(32), sized(MAX_EVENT_BYTES), named(1024)] {
        Event::parse_all(fits.as_bytes()).unwrap();
    }
    assert!(refusal(nested(33)).contains("more than 32 levels"));
    assert!(refusal(nested(400_000)).contains("more than 32 levels"));
    assert!(refusal(sized(MAX_EVENT_BYTES + 1)).contains("the limit is 1048576"));
    assert!(refusal(named(1025)).contains("the limit is 1024"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), ..ProptestConfig::default() })]

    #[test]
    fn escaping_every_character_keeps_the_id(text in any::<String>()) {
        let escaped: String = text.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect();
        let plain = serde_json::to_string(&text).unwrap();

        prop_assert_eq!(id(&with(&format!(r#""Message":"{escaped}""#))), id(&with(&format!(r#""Message":{plain}"#))));
    }
}
