//! SUBSCRIBE and UNSUBSCRIBE.

use pheme_broker::access::is_filter;

use super::{Fault, Reader, Version, malformed, property, violation};

/// When a subscription is sent the retained messages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RetainHandling {
    Always,
    IfNew,
    Never,
}

/// One filter of a SUBSCRIBE.
pub(crate) struct Wish {
    pub(crate) filter: String,
    pub(crate) qos: u8,
    pub(crate) is_no_local: bool,
    pub(crate) keeps_retain: bool,
    pub(crate) retain_handling: RetainHandling,
}

pub(crate) struct Subscribe {
    pub(crate) packet_id: u16,
    /// 0 if it has none.
    pub(crate) subscription_id: u32,
    pub(crate) wishes: Vec<Wish>,
}

pub(crate) struct Unsubscribe {
    pub(crate) packet_id: u16,
    pub(crate) filters: Vec<String>,
}

/// Far above what clients send. Without it, a packet of tiny filters would take many times its size in memory.
const FILTERS_MAX: usize = 100_000;

fn each<T>(
    body: &mut Reader<'_>,
    read: impl Fn(String, &mut Reader<'_>) -> Result<T, Fault>,
) -> Result<Vec<T>, Fault> {
    let mut all = Vec::new();
    while !body.0.is_empty() && all.len() < FILTERS_MAX {
        let filter = Some(body.text()?).filter(|filter| is_filter(filter));
        let filter = filter.ok_or_else(|| {
            malformed("a filter is empty, or has a wildcard that is not a whole level or '#' before its end")
        })?;
        all.push(read(filter.to_owned(), body)?);
    }
    if all.is_empty() || !body.0.is_empty() {
        Err(violation("a packet must name from 1 to 100,000 filters"))
    } else {
        Ok(all)
    }
}

impl Subscribe {
    pub(super) fn read(body: &mut Reader<'_>, version: Version) -> Result<Self, Fault> {
        let (packet_id, is_five) = (body.packet_id()?, version == Version::Five);
        let properties =
            is_five.then(|| body.properties(&[property::SUBSCRIPTION_ID, property::USER])).transpose()?;
        let wishes = each(body, |filter, body| {
            let options = body.byte()?;
            if options >= if is_five { 1 << 6 } else { 1 << 2 } {
                return Err(malformed("a subscription has reserved options set"));
            }
            let handlings = [RetainHandling::Always, RetainHandling::IfNew, RetainHandling::Never];
            let (Some(&retain_handling), qos @ ..=2) =
                (handlings.get(usize::from(options >> 4)), options & 0b11)
            else {
                return Err(violation("a subscription's QoS or retain handling is 3"));
            };
            Ok(Wish {
                filter,
                qos,
                is_no_local: options & 1 << 2 != 0,
                keeps_retain: options & 1 << 3 != 0,
                retain_handling,
            })
        })?;
        let subscription_id = properties.and_then(|properties| properties.number(property::SUBSCRIPTION_ID));
        Ok(Self { packet_id, subscription_id: subscription_id.unwrap_or(0), wishes })
    }
}

impl Unsubscribe {
    pub(super) fn read(body: &mut Reader<'_>, version: Version) -> Result<Self, Fault> {
        let packet_id = body.packet_id()?;
        (version == Version::Five).then(|| body.properties(&[property::USER])).transpose()?;
        Ok(Self { packet_id, filters: each(body, |filter, _| Ok(filter))? })
    }
}
