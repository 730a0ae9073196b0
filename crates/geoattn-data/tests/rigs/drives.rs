//! Procedural drives, through nuScenes' tables and back.

use std::fs;

use geoattn_data::*;

use crate::{camera, distance};

fn short(seed: u64) -> Drive {
    let mut drive = random_drive(seed);
    drive.keyframes.truncate(3);
    drive.keyframes.iter_mut().for_each(|keyframe| keyframe.frames.truncate(2));
    drive
}

#[test]
fn a_label_is_where_its_colour_is() {
    let (mut seen, mut red) = (0, 0);
    for keyframe in (0..8).flat_map(|seed| random_drive(seed).keyframes.into_iter().step_by(5)) {
        for frame in &keyframe.frames {
            let (camera, image) = (frame.camera([96, 48]).unwrap(), frame.image([96, 48]).unwrap().unwrap());
            let cars =
                keyframe.objects.iter().filter(|object| object.class_name() == "car" && object.points == Some(4));
            for [x, y] in
                cars.filter(|object| camera.sees(object.centre)).filter_map(|object| camera.project(object.centre))
            {
                seen += 1;
                red += usize::from(
                    image[(y as usize, x as usize, 0)] > image[(y as usize, x as usize, 1)].saturating_add(20),
                );
            }
        }
    }
    assert!(seen > 30 && 10 * red > 8 * seen, "{red} of {seen} cars are red");
}

#[test]
fn written_drives_read_back_by_split() {
    let (folder, drives) = (tempfile::tempdir().unwrap(), [1, 2, 3].map(short));
    write_drives(folder.path(), &drives[..2], &drives[2..]).unwrap();
    let names = |split| Vec::from_iter(read_drives(folder.path(), split).unwrap().into_iter().map(|drive| drive.name));
    assert_eq!([names(Split::Train), names(Split::Test)], [vec!["scene-1", "scene-2"], vec!["scene-3"]]);
    let read = read_drives(folder.path().join("v1.0-synthetic"), Split::All).unwrap();
    for (read, written) in
        read.iter().zip(&drives).flat_map(|(read, written)| read.keyframes.iter().zip(&written.keyframes))
    {
        assert_eq!((&read.token, read.time, read.objects.len()), (&written.token, written.time, written.objects.len()));
        for (a, b) in read.objects.iter().zip(&written.objects) {
            assert_eq!((a.class, a.attribute, a.points), (b.class, b.attribute, b.points));
            let corners = a.corners().into_iter().flatten().zip(b.corners().into_iter().flatten());
            assert!(corners.into_iter().all(|(a, b)| (a - b).abs() < 1e-9));
            assert!(a.velocity[0].is_nan() || distance(a.velocity, b.velocity) < 1e-6);
        }
        for (a, b) in read.frames.iter().zip(&written.frames) {
            let point = camera(b).lift([30.0, 150.0], 12.0).unwrap();
            assert!(a.name == b.name && distance(camera(a).project(point).unwrap(), [30.0, 150.0]) < 1e-2);
            assert_eq!(a.image([384, 192]).unwrap(), b.image([384, 192]).unwrap());
        }
    }
}

#[test]
fn whole_numbers_may_have_a_decimal_point() {
    let folder = tempfile::tempdir().unwrap();
    write_drives(folder.path(), &[], &[short(1)]).unwrap();
    let read = || {
        let keyframe = read_drives(folder.path(), Split::All).unwrap().remove(0).keyframes.remove(1);
        (keyframe.time, keyframe.frames[0].size, Vec::from_iter(keyframe.objects.iter().map(|object| object.points)))
    };
    let before = read();
    for (table, key) in [("sample", "timestamp"), ("sample_data", "width"), ("sample_annotation", "num_lidar_pts")] {
        let path = folder.path().join(format!("v1.0-synthetic/{table}.json"));
        let mut rows: Vec<serde_json::Value> = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        rows.iter_mut().for_each(|row| row[key] = row[key].as_f64().into());
        fs::write(path, serde_json::to_vec(&rows).unwrap()).unwrap();
    }
    assert_eq!(read(), before);
}

#[test]
fn faults_in_the_tables_are_named() {
    let folder = tempfile::tempdir().unwrap();
    write_drives(folder.path(), &[], &[short(1)]).unwrap();
    for (table, old, new, message) in [
        ("sample", "\"timestamp\"", "\"time\"", "sample.json"),
        ("sensor", "\"token\":\"CAM_FRONT\"", "\"token\":\"gone\"", "no row has the token \"CAM_FRONT\""),
        ("sensor", "\"camera\"", "\"radar\"", "no camera's key frame"),
        ("sensor", "\"token\":\"CAM_FRONT\"", "\"token\":\"LIDAR_TOP\"", "the same token"),
        ("calibrated_sensor", "\"rotation\":[-0.", "\"rotation\":[-2.", "unit quaternion"),
        ("sample_data", "\"width\":384", "\"width\":384000", "384000 × 192 pixels are over the limit"),
        ("sample_data", "\"width\":384", "\"width\":384.5", "384.5 is not a whole number"),
        ("sample_annotation", "\"size\":[", "\"size\":[-", "lengths above 0"),
    ] {
        let path = folder.path().join(format!("v1.0-synthetic/{table}.json"));
        let text = fs::read_to_string(&path).unwrap();
        fs::write(&path, text.replace(old, new)).unwrap();
        let error = read_drives(folder.path(), Split::All).expect_err(message).to_string();
        assert!(error.contains(message), "{error}");
        fs::write(path, text).unwrap();
    }
    // Times so far apart that their difference overflows give no velocity.
    let path = folder.path().join("v1.0-synthetic/sample.json");
    let mut samples: serde_json::Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    samples[0]["timestamp"] = i64::MIN.into();
    fs::write(path, samples.to_string()).unwrap();
    assert!(read_drives(folder.path(), Split::All).unwrap()[0].keyframes[0].objects[0].velocity[0].is_nan());
    assert!(read_drives(folder.path(), Split::Train).unwrap_err().to_string().contains("no scene of the split"));
    assert!(has_drives(folder.path()) && !has_drives(folder.path().join("maps")));
}
