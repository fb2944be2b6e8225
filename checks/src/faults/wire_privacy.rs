use base64::prelude::{BASE64_STANDARD, Engine};
use localdb_rig::{A1, A2, Artifact, Plan, Published, Result, Rig, SITE_A, SQL};
use serde::{Deserialize, Serialize};

use crate::check::{Check, Control, Mode};
use crate::evidence::replica::Copies;
use crate::scenario::pair;
use crate::scenario::traffic::{self, SMALL, alarms};
use crate::verdict::{Judgement, premise, require};

/// Broken only if every search finds what it looks for, so the control shows that none is blind.
const NOT_ALL_IN_CLEAR: &str = "the key, the alarms and the artifact do not all cross in clear";
const NO_KEY: &str = "the key cannot be found in the sync traffic";
const NO_PAYLOAD: &str = "no payload can be found in the sync traffic";

/// HTTP/2 Huffman-codes its headers, which would hide a key in clear from a plain search. These are the
/// characters with codes of five bits, in the order of their codes (RFC 7541, appendix B).
const FIVE_BIT_CHARACTERS: &str = "012aceiost";
const KEY: &str = "t0ca1eis2oot1sace0ie2tcas10oiec2ts0aeo1c";
const EQUIPMENT: &str = "confidential-reactor";

pub struct WirePrivacy;

#[derive(Serialize, Deserialize)]
pub struct Evidence {
    captured_bytes: usize,
    /// The forms in which each was found.
    key_found: Vec<String>,
    payload_found: Vec<String>,
    published: Published,
    accepted: Vec<String>,
    copies: Copies,
}

impl Check for WirePrivacy {
    const NAME: &str = "wire_privacy";
    const PROMISE: &str = "Neither the key nor a payload can be found in the captured sync traffic.";
    const METHOD: &str = "Captures the pair's link from the handshake on, while alarms and a deployment cross it. \
        Searches for the key as text and as HTTP/2 compresses it, and for an alarm's name and a piece of the \
        artifact, raw and in base64.";
    const CONTROL: Control =
        Control { sabotage: "The pair uses `transport: h2c`.", breaks: NOT_ALL_IN_CLEAR };

    type Evidence = Evidence;

    fn plan(mode: Mode) -> Plan {
        let plan = Plan::new([A1, A2, SQL]).unset(A2, "central").set_all("alarm_historian.enabled", true);
        let plan = plan.secret(A1, "sync-key", KEY).secret(A2, "sync-key", KEY);
        if mode.is_control() { plan.set_all("local_db.transport", "h2c") } else { plan }
    }

    async fn scenario(rig: &Rig, _: Mode) -> Result<Evidence> {
        let link = rig.link(A1, A2);
        link.start_capture().await?;
        let artifact = Artifact::random(SMALL);
        let piece = artifact.bytes()[..24].to_vec();
        let published = rig.central().publish(SITE_A, artifact).await?;
        rig.node(A1).wait_until_cached(&published).await?;
        let accepted = traffic::give(&rig.node(A2), &alarms(EQUIPMENT, 20)).await?;
        let copies = pair::settled(rig).await?;

        let captured = link.captured().await?;
        let key_found =
            found(&captured, [("as text", vec![KEY.into()]), ("Huffman-coded", huffman_forms(KEY))]);
        let payload_found = found(
            &captured,
            [
                ("an alarm", vec![EQUIPMENT.into()]),
                ("the artifact", vec![BASE64_STANDARD.encode(&piece).into(), piece]),
            ],
        );
        Ok(Evidence { captured_bytes: captured.len(), key_found, payload_found, published, accepted, copies })
    }

    fn judge(evidence: &Evidence) -> Judgement {
        let Evidence { captured_bytes, key_found, payload_found, published, accepted, copies } = evidence;
        let all_found = !key_found.is_empty() && payload_found.len() == 2;
        require!(!all_found, NOT_ALL_IN_CLEAR, "the key is there {key_found:?}, beside {payload_found:?}");
        require!(key_found.is_empty(), NO_KEY, "it is there {key_found:?}, beside {payload_found:?}");
        require!(payload_found.is_empty(), NO_PAYLOAD, "found {payload_found:?}");
        let crossed = copies.both_hold(published, NO_PAYLOAD).is_ok()
            && copies.0[0].buffers(accepted, NO_PAYLOAD).is_ok();
        premise!(crossed, "the payloads did not replicate");
        premise!(*captured_bytes > published.size_bytes, "only {captured_bytes} bytes were captured");
        Ok(format!(
            "nothing found in {captured_bytes} bytes that carried the handshake, an artifact and alarms"
        ))
    }
}

/// The names of the things of which some form is in the capture.
fn found(captured: &[u8], sought: [(&str, Vec<Vec<u8>>); 2]) -> Vec<String> {
    let is_there = |form: &Vec<u8>| captured.windows(form.len()).any(|window| window == form);
    sought.into_iter().filter(|(_, forms)| forms.iter().any(is_there)).map(|(name, _)| name.into()).collect()
}

/// The whole bytes that the coded text fills, for each bit at which it can start.
fn huffman_forms(text: &str) -> Vec<Vec<u8>> {
    let code = |character| FIVE_BIT_CHARACTERS.find(character).expect("the key has five-bit characters only");
    let bits: Vec<u8> = text
        .chars()
        .map(code)
        .flat_map(|code| (0..5).rev().map(move |bit| (code >> bit & 1) as u8))
        .collect();
    let byte = |bits: &[u8; 8]| bits.iter().fold(0, |byte, bit| byte << 1 | bit);
    (0..8).map(|skipped| bits[skipped..].as_chunks().0.iter().map(byte).collect()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::examples::{buffering, payloads, published};
    use crate::verdict::{broken, is_inconclusive};

    fn judge(captured: &[u8], on_both_nodes: &[u64]) -> Judgement {
        WirePrivacy::judge(&Evidence {
            captured_bytes: captured.len(),
            key_found: Vec::new(),
            payload_found: found(
                captured,
                [("an alarm", vec![b"pump".into()]), ("the artifact", Vec::new())],
            ),
            published: published(1),
            accepted: payloads(&[1]),
            copies: buffering(on_both_nodes),
        })
    }

    #[test]
    fn finding_nothing_counts_only_if_the_payloads_were_in_the_capture() {
        assert!(judge(&[7; 2000], &[1]).is_ok());
        assert_eq!(broken(judge(b"..pump..", &[1])), NO_PAYLOAD);
        assert!(is_inconclusive(judge(&[7; 2000], &[])));
        assert!(is_inconclusive(judge(&[7; 20], &[1])));
    }
}
