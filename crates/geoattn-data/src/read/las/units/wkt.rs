//! The units that well-known text states, in version 1, in ESRI's dialect of it, or in version 2.

use super::axes::{AxisUnits, Horizontal, is_length};
use super::epsg;

/// The most levels of brackets. Real systems nest about eight deep.
const DEEPEST: usize = 32;
/// The most characters that are read. Real systems take a few thousand.
const LONGEST: usize = 1 << 16;

/// A `KEYWORD[value, ..., CHILD[...], ...]` of the text, in upper case.
#[derive(Default)]
struct Node {
    keyword: String,
    values: Vec<String>,
    children: Vec<Node>,
}

/// A node without a keyword, whose children are the systems that stand side by side in the text.
fn parse(text: &str) -> Option<Node> {
    let (mut open, mut word, mut is_quoted) = (vec![Node::default()], String::new(), false);
    let close = |open: &mut Vec<Node>| {
        let node = open.pop()?;
        open.last_mut().map(|parent| parent.children.push(node))
    };
    for c in text.chars().take(LONGEST).map(|c| c.to_ascii_uppercase()) {
        match c {
            '"' => is_quoted = !is_quoted,
            _ if is_quoted => word.push(c),
            '[' | '(' if open.len() == DEEPEST => return None,
            '[' | '(' => open.push(Node { keyword: std::mem::take(&mut word), ..Node::default() }),
            ',' | ']' | ')' => {
                open.last_mut()?.values.extend((!word.is_empty()).then(|| std::mem::take(&mut word)));
                if c != ',' && open.len() > 1 {
                    close(&mut open);
                }
            }
            _ if c.is_ascii_graphic() => word.push(c),
            _ => {}
        }
    }
    // Some writers lose a closing bracket.
    while open.len() > 1 {
        close(&mut open);
    }
    open.pop()
}

impl Node {
    fn all(&self, keywords: &[&str]) -> impl Iterator<Item = &Self> {
        self.children.iter().filter(|child| keywords.contains(&&child.keyword[..]))
    }

    fn value(&self, at: usize) -> &str {
        self.values.get(at).map_or("", String::as_str)
    }

    fn epsg_code(&self) -> Option<u32> {
        self.all(&["AUTHORITY", "ID"]).find(|id| id.value(0) == "EPSG")?.value(1).parse().ok()
    }

    /// The first node with one of the `keywords`, but for a bound system's target.
    fn find(&self, keywords: &[&str]) -> Option<&Self> {
        let mut inner = self.children.iter().filter(|child| child.keyword != "TARGETCRS");
        if keywords.contains(&&self.keyword[..]) { Some(self) } else { inner.find_map(|child| child.find(keywords)) }
    }

    /// The metres in the unit that is given directly inside this node. GDAL calls one that it had to make up `unknown`.
    fn unit(&self, keywords: &[&str]) -> Option<f64> {
        let unit = self.all(keywords).find(|unit| unit.values != ["UNKNOWN", "1"])?;
        let factor = unit.values.iter().find_map(|value| value.parse().ok());
        factor.filter(is_length).or_else(|| epsg::metres(unit.epsg_code()?))
    }

    /// The unit of the first axis that is upright, or of the first that is not; or else the one for all axes.
    fn length(&self, upright: bool) -> Option<f64> {
        const UNITS: [&str; 2] = ["UNIT", "LENGTHUNIT"];
        let axis = self.all(&["AXIS"]).find(|axis| axis.is_upright() == upright);
        axis.and_then(|axis| axis.unit(&UNITS)).or_else(|| self.unit(&UNITS))
    }

    fn is_upright(&self) -> bool {
        self.values.iter().any(|value| value == "UP" || value == "DOWN")
    }

    fn stated(&self) -> AxisUnits {
        let inner = || self.children.iter().map(Self::stated).fold(AxisUnits::default(), AxisUnits::or);
        let across = |across| AxisUnits { across: Some(across), up: None };
        let spelled_out = match &self.keyword[..] {
            // A bound system's target is where the points could be taken, and not where they are.
            "" | "COMPD_CS" | "COMPOUNDCRS" | "BOUNDCRS" | "SOURCECRS" | "COORDINATEMETADATA" => inner(),
            "PROJCS" | "PROJCRS" | "PROJECTEDCRS" | "DERIVEDPROJCRS" | "LOCAL_CS" | "ENGCRS" | "ENGINEERINGCRS" => {
                let third_axis = self.all(&["AXIS"]).any(Self::is_upright).then(|| self.length(true)).flatten();
                let up = inner().up.or(self.unit(&["LINUNIT"])).or(third_axis);
                AxisUnits { across: self.length(false).map(Horizontal::Metres), up }
            }
            "VERT_CS" | "VERTCS" | "VERTCRS" | "VERTICALCRS" => AxisUnits { across: None, up: self.length(true) },
            "GEOGCS" | "GEOGCRS" | "GEOGRAPHICCRS" => across(Horizontal::Degrees),
            "GEOCCS" => across(Horizontal::Geocentric),
            "GEODCRS" | "GEODETICCRS" => {
                let is_cartesian = self.all(&["CS"]).any(|system| system.value(0) == "CARTESIAN");
                across(if is_cartesian { Horizontal::Geocentric } else { Horizontal::Degrees })
            }
            _ => return AxisUnits::default(),
        };
        match self.epsg_code() {
            // The code of a projection's geographic base says nothing of the points' heights.
            Some(code) if spelled_out.across != Some(Horizontal::Degrees) => spelled_out.or(epsg::system(code)),
            _ => spelled_out,
        }
    }
}

/// The EPSG codes that `text` gives its projected and its vertical system.
pub(super) fn codes(text: &str) -> [Option<u32>; 2] {
    let root = parse(text).unwrap_or_default();
    [&["PROJCS", "PROJCRS", "PROJECTEDCRS"][..], &["VERT_CS", "VERTCS", "VERTCRS", "VERTICALCRS"]]
        .map(|keywords| root.find(keywords)?.epsg_code())
}

/// The units that `text` states. In place of well-known text it may be codes alone, as in `EPSG:2263+5703`.
pub(super) fn stated(text: &str) -> AxisUnits {
    let text = text.split('\0').next().unwrap_or_default();
    if !text.contains(['[', '(']) && text.to_uppercase().contains("EPSG") {
        let codes = text.split([':', '+', ',', '/']).filter_map(|word| word.trim().parse().ok()).take(4);
        return codes.map(epsg::system).fold(AxisUnits::default(), AxisUnits::or);
    }
    parse(text).map(|root| root.stated()).unwrap_or_default()
}
