//! Tables of text, as people and spreadsheets write them.

use ndarray::array;

use crate::{assert_rejected, points, read};

const ROWS: &str = "1.5,-2.25,3\n-4,0.5,6.125\n7.75,8,-0.25\n";

#[test]
fn saved_and_typed_forms_give_the_same_points() {
    let (spaced, semicolons) = (ROWS.replace(',', " "), ROWS.replace(',', ";"));
    let forms = [
        ROWS.to_owned(),
        format!("\u{feff}X,Y,Z\r\n{}", ROWS.replace('\n', "\r\n")),
        ROWS.replace('\n', "\r"),
        ROWS.replace(',', "\t"),
        ROWS.replace(',', "\t\t"),
        ROWS.replace(',', " , "),
        ROWS.replace('\n', ",,\n,,,,\n\n"),
        ROWS.replace('-', "\u{2212}"),
        ROWS.replace('\n', " # checked\n"),
        spaced.replace('.', ","),
        spaced.replace('\n', ",\n"),
        format!("sep=;\nx;y;z\n{}", semicolons.replace('.', ",")),
        format!("//X,Y,Z\n3\n{ROWS}"),
        format!("# x y z\n{ROWS}"),
        format!("x [m] y [m] z [m]\n{spaced}"),
        format!("Scan 12 of 3 March 2024\n\n{spaced}"),
        format!("Site survey\nEasting (m),Northing (m),Elevation (m)\nm,m,m\n{ROWS}"),
        format!("x,y,z\n-,-,-\n{ROWS}"),
        format!("a,b,c\n{ROWS}"),
        "x,y,z\n1.5,-2.25,3\nx,y,z\n-4,0.5,6.125\n7.75,8,-0.25".to_owned(),
        "\"Z\",\"note\",\"x\",\"Y\"\n\"3\",\"a,\nb\",\"1,5\",\"-2,25\"\n\"6,125\",c,-4,\"0,5\"\n\"-0,25\",,\"7,75\",8"
            .to_owned(),
        ",x,y,z\n0,1.5,-2.25,3\n1,-4,0.5,6.125\n2,7.75,8,-0.25\n".to_owned(),
        ",0,1,2\n0,1.5,-2.25,3\n1,-4,0.5,6.125\n2,7.75,8,-0.25\n".to_owned(),
        "P1 1.5 -2.25 3\nP2 -4 0.5 6.125\nP3 0.775D+01 8 -.25\n".to_owned(),
        "2\n1.5 -2.25 3\n-4 0.5 6.125\n1\n7.75 8 -0.25\n".to_owned(),
    ];
    let utf16 = format!("\u{feff}{ROWS}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for form in forms.map(String::into_bytes).into_iter().chain([utf16]) {
        let text = String::from_utf8_lossy(&form);
        let cloud = read("SCAN.CSV", &form).unwrap_or_else(|error| panic!("{text:?}: {error}"));
        assert_eq!((cloud.file_rows(), cloud.positions), (3, points()), "{text:?}");
    }
}

#[test]
fn grouped_digits_are_read_where_the_decimal_mark_is_clear() {
    for text in ["6.277.500,25;1.234,5;2", "6 277 500,25;1 234,5;2", "\"6,277,500.25\",\"1,234.5\",2"] {
        assert_eq!(read("a.csv", text).unwrap().positions, array![[6_277_500.25, 1234.5, 2.0]], "{text}");
    }
}

#[test]
fn missing_coordinates_drop_their_rows_from_every_column() {
    let cloud = read("a.csv", "x,y,z,Label\n,2,3,10\n1,2,3,11\n#N/A,2,3,12\n4,5,6,13\n1,2,inf,14\n").unwrap();
    assert_eq!(cloud.attributes["classification"], array![[11.0], [13.0]]);
    assert_eq!((cloud.kept_rows(), cloud.file_rows(), cloud.dropped_rows), (vec![1, 3], 5, vec![0, 2, 4]));
}

#[test]
fn attributes_get_common_names() {
    let named = "//X,Y,Z,Nx,Ny,Nz,R,G,B,Scalar Intensity\n1,2,3,0.6,0,-0.8,255,51,0,-900\n";
    for text in [named, "1\n1 2 3 -900 255 51 0 0.6 0 -0.8\n"] {
        let attributes = read("a.pts", text).unwrap().attributes;
        assert_eq!(attributes["color"], array![[1.0, 0.2, 0.0]]);
        assert_eq!(attributes["normal"], array![[0.6, 0.0, -0.8]]);
        assert_eq!(attributes["intensity"], array![[-900.0]]);
    }
}

#[test]
fn faults_name_their_line_and_cause() {
    for (text, message) in [
        ("1 2 3\n4 5 6\n7 8", "line 3: \"7 8\" has 2 values"),
        ("1 2\n4 5 6\n", "line 1: \"1 2\" has 2 values"),
        ("1.O 2 3\n4 5 6\n", "line 1: \"1.O\" in column 1"),
        ("x,y,z\n\n1,two,3\n4,5,6\n", "line 3: \"two\" in column \"y\""),
        ("x,y,z\n1,5,2,5,3,5\n", "line 2: \"1,5,2,5,3,5\" has 6 values, but the header has 3"),
        ("Tree 7\t#DIV/0!\t2\t3\nTree 3\t4\t5\t6\n", "line 1: \"#DIV/0!\" in column 2"),
        ("Old oak 1.5 2.5 3.5\nElm 4.5 5.5 6.5\n", "line 2: \"Elm 4.5 5.5 6.5\" has 4 values"),
        ("x,y\n1,2\n", "line 2: x, y and z need 3 numbers"),
        ("4000000000000\n1 2 3\n", "line 1: 4000000000000 points are declared, but 1 follow"),
        (&"a 1 2 3\nb 1 2 3 4\n".repeat(499), "as a title does, and no points follow"),
        ("1;2;3\n1,234;5;6\n", "line 2: the comma in \"1,234\""),
        ("1,5;2;3\n1.400;5;6\n", "\"1.400\" on line 2"),
        ("1 9 2 3\n2 4 5 6\n3 7 8 9\n", "may be an index or x"),
        ("1 9.5 2.5 3.5\n5 4 5 6\n9 7 8 9\n", "may be an index or x"),
        ("0,1,2\n1.5,2.5,3.5\n", "may be a point or a header"),
        ("id,lon,lat,h\n7,1,2,3\n", "does not name all of x, y and z"),
        ("x,y,z,X\n1,2,3,4\n", "both \"x\" and \"X\""),
        ("id,x,y,z\na,1,2,3\nTotal,1,2,3\n", "line 3: the row \"Total\""),
        ("x,y,z,note\n1,2,3,\"a\n4,5,6,b\n", "line 2: a quotation mark is not closed"),
    ] {
        assert_rejected("a.txt", text, message);
    }
}

#[test]
fn a_repeated_name_displaces_no_other_column() {
    let attributes = read("a.csv", "x,y,z,a,a_6,a\n1,2,3,4,5,6\n").unwrap().attributes;
    assert_eq!(["a", "a_6", "a_6_6"].map(|name| attributes[name][(0, 0)]), [4.0, 5.0, 6.0]);
}

#[test]
fn numbers_in_names_are_no_coordinates() {
    for names in [["Tree 7", "Tree 3", "Elm"], ["7 Oak", "Plot 2 tree 3", "9"], ["Plot 1 2 a", "St 1.5", "B"]] {
        for separator in ["\t", ";", ",", "|"] {
            let rows = || ROWS.lines().zip(names).map(|(row, name)| (row.replace(',', separator), name));
            let after = String::from_iter(rows().map(|(row, name)| format!("{row}{separator}{name}\n")));
            let before = String::from_iter(rows().map(|(row, name)| format!("{name}{separator}{row}\n")));
            let headed = format!("{}\n{before}", "point name,x,y,z".replace(',', separator));
            // Without a header, a column of both names and numbers is refused.
            let forms = if names[2] == "9" { vec![headed] } else { vec![after, before, headed] };
            for text in forms {
                let cloud = read("a.txt", &text).unwrap_or_else(|error| panic!("{text:?}: {error}"));
                assert_eq!((cloud.positions, cloud.attributes.len()), (points(), 0), "{text:?}");
            }
        }
    }
    assert_rejected("a.txt", "Tree 7 10.5 20.5 1.5\nTree 3 11.5 21.5 2.5\n", "may be part of it");
    for text in [
        "\"Tree 7\" 1000,5 200,5 300,5",
        "1 000,5\t200,5\t300,5",
        "1000,5 200,5 300,5",
        "P1 1000.5 200.5 300.5\t7\t8\t9",
    ] {
        assert_eq!(read("a.txt", text).unwrap().positions, array![[1000.5, 200.5, 300.5]], "{text}");
    }
}

#[test]
fn a_header_reads_the_same_as_a_comment() {
    const SPACED: &str = "7 100.5 10.5 20.5 1.5\n3 100.7 11.5 21.5 2.5\n";
    for mark in ["", "# ", "//", "%", "# Columns: "] {
        for separator in [" ", ",", "\t"] {
            let text = |header: &str, rows: &str| {
                format!("{mark}{}\n{}", header.replace(' ', separator), rows.replace(' ', separator))
            };
            for header in ["id time lon lat height", "time range a b c", "k m lon lat h"] {
                assert_rejected("a.txt", text(header, SPACED), "does not name all of x, y and z");
            }
            assert_rejected("a.txt", text("id x y z", SPACED), "the header has 4");
            assert_eq!(read("a.txt", text("id time x y z", SPACED)).unwrap().positions[(1, 0)], 11.5);
        }
        assert_rejected(
            "a.txt",
            format!("{mark}id time lon lat h\n# seconds\n{}", SPACED.replace(' ', "\t")),
            "does not name",
        );
        assert_eq!(
            read("a.csv", format!("{mark}id,x,y,z,note\n7,1,2,3,\n")).unwrap().positions,
            array![[1.0, 2.0, 3.0]]
        );
    }
    for comment in ["# height in metres", "# time of scan", "# x y z are in metres", "# lon lat h"] {
        assert_eq!(read("a.txt", format!("{comment}\n{}", ROWS.replace(',', " "))).unwrap().positions, points());
    }
}
