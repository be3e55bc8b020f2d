import pytest

from gbd_bench import GbdError
from tests.labels.helpers import read_labels, write_table


@pytest.mark.parametrize(
    ("text", "patients"),
    [
        ("lesion_id,image_id,dx,dx_type | L0,a,MEL,histo | L1,b,NV,histo", ["L0", "L1"]),
        ("id_code,diagnosis | a,MEL | b,NV", ["", ""]),
        ("image_name,patient_id,diagnosis,target | a,p,MEL,1 | b,q,NV,0", ["p", "q"]),
        ("isic_id,lesion_id,Subject ID,DX | a,L0,p,MEL | b,L1,p,NV", ["p", "p"]),
        ("id,FileName,group,subject_id,Class | 1,a.png,treated,p,MEL | 2,b.png,treated,q,NV", ["p", "q"]),
        ("image,dx,Patient Name,Patient Nr. | a,MEL,Li,1 | b,NV,Li,2", ["1", "2"]),
        ("image,dx,patient,subject_id | a,MEL,,p | b,NV,,q", ["p", "q"]),
        ("image,dx,lesion_id,subj_id | a,MEL,L0,p | b,NV,L1,p", ["p", "p"]),
        ("image_id,file_name,dx,diagnosis | a,a.png,MEL,MEL | b,b.png,NV,NV", ["", ""]),
        ("image,MEL,NV,UNK,age | a,1.00e+00,0.0,0.0,61 | b,0.0,1.0,0.0,1", ["", ""]),
        ("Report | by,me |  | image;MEL;NV | a;TRUE;FALSE | b;FALSE;TRUE", ["", ""]),
    ],
)
def test_columns_of_published_datasets_are_detected(directory, text, patients):
    table = read_labels(directory, text)
    assert table.labels.to_dict() == {"a.png": "MEL", "b.png": "NV"}
    assert table.patients.tolist() == patients


@pytest.mark.parametrize(
    ("text", "role", "column", "expected"),
    [
        ("image,file,label | a,b,x", "path", "file", ("b.png", "x", "")),
        ("Bild,label | a,x", "path", "bild", ("a.png", "x", "")),
        ("path,dx,diagnosis | a,x,y", "label", "diagnosis", ("a.png", "y", "")),
        ("path,patient,Befund | a,p,x", "label", "Befund", ("a.png", "x", "p")),
        ("path,age | a,61", "label", "none", ("a.png", "", "")),
        ("path,a,b,c | a,1,0,0 | b,0,1,0 | c,0,0,n/a", "label", "a", ("a.png", "1", "")),
        ("path,edema,effusion | a,1,1", "label", "edema", ("a.png", "1", "")),
        ("path,label,subject,donor | a,x,p,r | b,x,q,r", "patient", "donor", ("a.png", "x", "r")),
    ],
)
def test_ambiguous_header_error_names_the_option_that_resolves_it(directory, text, role, column, expected):
    with pytest.raises(GbdError, match=f"--{role}-column"):
        read_labels(directory, text)
    with pytest.raises(GbdError, match="no column 'typo'"):
        read_labels(directory, text, **{f"{role}_column": "typo"})
    table = read_labels(directory, text, **{f"{role}_column": column})
    assert (table.paths[0], table.labels.iloc[0], table.patients.iloc[0]) == expected


def test_selected_columns_are_logged_and_can_be_overridden(cli, directory):
    command = (
        "prepare",
        "lab",
        "--from",
        directory,
        "--labels",
        write_table("image_id,dx,subject,x | a,k,p,j"),
        "--json",
    )
    assert "images from 'image_id', labels from 'dx', patients from 'subject'" in cli(*command).stderr
    assert cli(*command, "--label-column", "x").json["classes"] == {"j": 1}
