//! What the coordinate system of a LAS file states.

use std::io::Cursor;

use geoattn_data::Units::{self, *};

use crate::read;

const FOOT: f64 = 0.3048;
const SURVEY_FOOT: f64 = 1200.0 / 3937.0;

fn units(records: &[(u16, Vec<u8>)]) -> Units {
    let mut builder = las::Builder::from((1, 2));
    for (record_id, data) in records.iter().cloned() {
        builder.vlrs.push(las::Vlr { user_id: "LASF_Projection".into(), record_id, data, ..Default::default() });
    }
    let mut writer = las::Writer::new(Cursor::new(Vec::new()), builder.into_header().unwrap()).unwrap();
    writer.write_point(las::Point::default()).unwrap();
    read("a.las", writer.into_inner().unwrap().into_inner()).unwrap().units
}

fn directory(keys: &[(u16, u16)]) -> (u16, Vec<u8>) {
    let words = [[1, 1, 0, keys.len() as u16]].into_iter().chain(keys.iter().map(|&(key, value)| [key, 0, 1, value]));
    (34735, words.flatten().flat_map(u16::to_le_bytes).collect())
}

#[track_caller]
fn assert_close(found: Units, expected: Units, case: impl std::fmt::Debug) {
    let lengths = |units| match units {
        Metres(both) => both.to_vec(),
        Heights(up) => vec![up],
        _ => Vec::new(),
    };
    let is_close =
        lengths(found).iter().zip(lengths(expected)).all(|(found, expected)| (found - expected).abs() < 1e-12);
    assert!(std::mem::discriminant(&found) == std::mem::discriminant(&expected) && is_close, "{case:?}: {found:?}");
}

#[test]
fn geotiff_keys_state_each_axis() {
    for (keys, expected) in [
        (&[(1024, 1), (3072, 2263), (4096, 5703)][..], Metres([SURVEY_FOOT, 1.0])),
        (&[(3072, 26915), (4096, 6360)], Metres([1.0, SURVEY_FOOT])),
        (&[(3072, 2992), (4096, 8228)], Metres([FOOT; 2])),
        (&[(3072, 2263), (4096, 5703), (4099, 9003)], Metres([SURVEY_FOOT; 2])),
        (&[(3072, 2263), (4096, 5103)], Metres([SURVEY_FOOT; 2])),
        (&[(3072, 2263), (4096, 5012), (4099, 0)], Metres([SURVEY_FOOT; 2])),
        (&[(3072, 2263), (4096, 4979)], Metres([SURVEY_FOOT, 1.0])),
        (&[(3072, 2263), (3076, 9001)], Metres([1.0; 2])),
        (&[(3072, 32767), (3076, 9002), (4099, 9001)], Metres([FOOT, 1.0])),
        (&[(2048, 4171), (3072, 2154)], Metres([1.0; 2])),
        (&[(3072, 6538)], Metres([1.0; 2])),
        (&[(3072, 6539)], Metres([SURVEY_FOOT; 2])),
        (&[(3072, 22300)], Metres([1000.0; 2])),
        (&[(3072, 7415)], Metres([1.0; 2])),
        (&[(3072, 32767), (4099, 9002)], Heights(FOOT)),
        (&[(1024, 1), (2048, 4269), (3072, 32767)], Unstated),
        (&[(1024, 2)], Degrees),
        (&[(2048, 4326)], Degrees),
        (&[(1024, 1), (3072, 4326)], Degrees),
        (&[(1024, 3)], Geocentric),
        (&[(1024, 2), (2048, 4978)], Geocentric),
    ] {
        assert_close(units(&[directory(keys)]), expected, keys);
    }
}

#[test]
fn a_citation_may_name_the_unit_of_heights() {
    for (system, citation, up) in [(5103, "NAVD88 - Geoid12B (Meters)|", 1.0), (5703, "NAVD88 (Feet)|", SURVEY_FOOT)] {
        let (id, mut keys) = directory(&[(3072, 2263), (4096, system)]);
        keys.extend([4097, 34737, citation.len() as u16, 0].into_iter().flat_map(u16::to_le_bytes));
        assert_close(units(&[(id, keys), (34737, citation.into())]), Metres([SURVEY_FOOT, up]), citation);
    }
}

#[test]
fn well_known_text_states_each_axis() {
    let degrees = r#"GEOGCS["a",DATUM["b",SPHEROID["c",6378137,298.2]],UNIT["degree",0.01745]]"#;
    let feet = format!(r#"PROJCS["a (ft), [x]",{degrees},UNIT["foot",0.3048,AUTHORITY["EPSG","9002"]]]"#);
    let datum = r#"DATUM["c",ELLIPSOID["d",6378137,298.2,LENGTHUNIT["metre",1]]]"#;
    let geodetic = |kind: &str| format!(r#"GEODCRS["a",{datum},CS[{kind},3],LENGTHUNIT["metre",1]]"#);
    let projected = |third: &str| {
        format!(
            r#"PROJCRS["a",BASEGEOGCRS["b",{datum},ID["EPSG",4979]],CONVERSION["e",PARAMETER["f",0,LENGTHUNIT["metre",1]]],
            CS[Cartesian,2],AXIS["(E)",east,ORDER[1],LENGTHUNIT["foot",0.3048]]{third}]"#
        )
    };
    let (plane, heights) =
        (projected(""), r#"VERTCRS["a",VDATUM["b"],CS[vertical,1],AXIS["H",up,LENGTHUNIT["metre",1]]]"#);
    let bound = |source: &str, target: &str| format!("BOUNDCRS[SOURCECRS[{source}],TARGETCRS[{target}]]");
    for (text, expected) in [
        (feet.clone(), Metres([FOOT; 2])),
        (format!(r#"COMPD_CS["a",{feet},VERT_CS["b",VERT_DATUM["c",2005],UNIT["metre",1]]]"#), Metres([FOOT, 1.0])),
        (format!(r#"COMPD_CS["a",{feet},VERT_CS["b",AUTHORITY["EPSG","5703"]]]"#), Metres([FOOT, 1.0])),
        (format!(r#"{feet},VERTCS["b",VDATUM["c"],UNIT["Meter",1.0]]"#), Metres([FOOT, 1.0])),
        (r#"projcs("a",unit("m",1),vertcs("b",unit("ft",0.3048)))"#.into(), Metres([1.0, FOOT])),
        (r#"PROJCS["a",AUTHORITY["EPSG","2992"]"#.into(), Metres([FOOT; 2])),
        (plane.clone(), Metres([FOOT; 2])),
        (projected(r#",AXIS["h",up,LENGTHUNIT["metre",1]]"#), Metres([FOOT, 1.0])),
        (format!(r#"COMPOUNDCRS["a",{},{}]"#, bound(&plane, degrees), bound(heights, degrees)), Metres([FOOT, 1.0])),
        (heights.into(), Heights(1.0)),
        ("EPSG:2992+5703\0".into(), Metres([FOOT, 1.0])),
        (degrees.into(), Degrees),
        (geodetic("ellipsoidal"), Degrees),
        (format!(r#"COMPOUNDCRS["a",{},{heights}]"#, geodetic("ellipsoidal")), Degrees),
        (bound(degrees, &plane), Degrees),
        (bound(&geodetic("Cartesian"), degrees), Geocentric),
        (r#"GEOCCS["a",UNIT["metre",1]]"#.into(), Geocentric),
        ("urn:ogc:def:crs:EPSG::4978".into(), Geocentric),
        (r#"LOCAL_CS["unnamed",UNIT["unknown",1]]"#.into(), Unstated),
        ("]]\"[".into(), Unstated),
        ("A[".repeat(9999), Unstated),
    ] {
        assert_close(units(&[(2112, text.clone().into())]), expected, text);
    }
    let both = [(2112, feet.into()), directory(&[(3072, 2992), (4096, 5703)])];
    assert_eq!(units(&both), Metres([FOOT, 1.0]));
}
